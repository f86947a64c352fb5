// Copies flags' evidence, findings and comments from their lists to their lines of the diff.

import { fileAt, moveTo, reveal, rowAt, sideOf } from "./diff-cursor.js";
import { fold, view } from "./diff-layout.js";
import { bind } from "./shortcuts.js";

const COMPARED_CHARACTERS = 200; // The server cuts a quote at 300.

const copies = new Map(); // By the HTML of the original, so that an unchanged one stays in place.
let visited = null;

export const quoteOf = (row) => row.textContent.slice(1);
const gistOf = (line) => line.trim().replace(/\s+/g, " ").slice(0, COMPARED_CHARACTERS);
// In the diff of only what is new, the old side is not the base, so its numbers are others.
const isNumberedAlike = (removed) => !(removed && "partial" in view.dataset);

/** Returns the row that a note is about, or its file's header. A quote finds a line that has moved. */
export function anchorOf({ path, line, removed, quote, commit }) {
  const file = fileAt(path);
  if (!file) return null;
  const distance = (row) => Math.abs(row.dataset.line - line);
  const quoted = () => sideOf(file, removed).filter((row) => gistOf(quoteOf(row)) === gistOf(quote)).sort((a, b) => distance(a) - distance(b))[0];
  const isSameWork = !quote || commit === view.dataset.commit;
  const row = (quote && quoted()) || (isSameWork && isNumberedAlike(removed) && rowAt(file, line, removed));
  return row || file.querySelector("header");
}

/** Returns the element under a row that holds its notes. */
export function notesUnder(anchor) {
  const above = anchor.closest(".pair") ?? anchor;
  if (!above.nextElementSibling?.matches(".annotations")) above.after(Object.assign(document.createElement("div"), { className: "annotations" }));
  return above.nextElementSibling;
}

function copyOf(original) {
  const copy = original.cloneNode(true);
  copy.removeAttribute("id");
  copy.classList.add("annotation");
  for (const control of copy.querySelectorAll("[data-settling]")) control.removeAttribute("data-settling");
  return copy;
}

function place() {
  const gone = new Set(copies.keys());
  for (const original of document.querySelectorAll(":is(#review-report, #comment-list) [data-annotates]")) {
    const { annotates, at, quote = "", removed, commit } = original.dataset;
    const key = JSON.stringify([original.dataset, original.textContent]);
    gone.delete(key);
    if (copies.get(key)?.copy.isConnected) continue;
    const anchor = anchorOf({ path: decodeURIComponent(annotates), line: Number(at), removed: removed === "", quote: decodeURIComponent(quote), commit });
    if (!anchor) continue;
    const copy = copyOf(original);
    copy.classList.toggle("at-line", !anchor.matches("header"));
    notesUnder(anchor).append(copy);
    copies.set(key, { copy, anchor });
  }
  for (const key of gone) {
    copies.get(key).copy.remove();
    copies.delete(key);
  }
  view.dispatchEvent(new Event("annotated"));
}

function visitNext() {
  const anchors = new Map([...copies.values()].map(({ copy, anchor }) => [copy, anchor]));
  const inOrder = [...new Set([...view.querySelectorAll(".annotation")].map((copy) => anchors.get(copy)))];
  visited = inOrder[(inOrder.indexOf(visited) + 1) % inOrder.length];
  if (!visited) return;
  fold(visited.closest(".file"), false);
  moveTo(visited, "center");
}

bind({ f: visitNext });
document.addEventListener("click", (event) => {
  const link = event.target.closest("a.place");
  if (!link || event.ctrlKey || event.metaKey) return;
  link.closest("dialog")?.close();
  // If this page lacks the line, the link leads to the page that has it.
  const query = new URL(link.href).searchParams;
  const [file, removed] = [fileAt(query.get("file")), query.has("removed")];
  const isWhole = !("partial" in view.dataset || (file && "part" in file.dataset));
  const isHere = file && isNumberedAlike(removed) && (isWhole || rowAt(file, Number(query.get("line")), removed));
  if (isHere && reveal(query)) event.preventDefault();
});
view.addEventListener("laidout", place);
place();
reveal(new URLSearchParams(location.search));
