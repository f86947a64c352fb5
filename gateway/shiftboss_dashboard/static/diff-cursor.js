// The current line or file of a diff, and the keys and links that move it.

import { files, fold, isFolded, pathOf, rowsOf, view } from "./diff-layout.js";
import { bind } from "./shortcuts.js";

let cursor = null; // A row, or a file's header.

const headerOf = (file) => file.querySelector("header");
const linesOf = (file) => rowsOf(file).filter((row) => row.dataset.line);
const isChange = (row) => row?.matches(".added, .removed") ?? false;
export const fileAt = (path) => files().find((file) => pathOf(file) === path);
export const treeLinkOf = (file) => view.querySelector(`.tree [href="#${file.id}"]`);

/** Returns the rows of one version of a file: the old one's removed lines, or the new one's lines. */
export const sideOf = (file, removed) => linesOf(file).filter((row) => row.matches(".removed") === removed);
export const rowAt = (file, line, removed) => sideOf(file, removed).find((row) => Number(row.dataset.line) === line);

function isOnScreen(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > parseFloat(getComputedStyle(document.documentElement).scrollPaddingTop) - 16 && top < innerHeight;
}

/** Returns the cursor. If it has been scrolled out of sight, what is in sight takes its place. */
export function current() {
  if (cursor?.isConnected && isOnScreen(cursor)) return cursor;
  const file = files().find(isOnScreen);
  if (!file) return null;
  const atTop = isFolded(file) || file.getBoundingClientRect().top >= headerOf(file).getBoundingClientRect().top - 1;
  return (!atTop && linesOf(file).find(isOnScreen)) || headerOf(file);
}

export function moveTo(element, block = "nearest") {
  if (!element) return;
  const file = element.closest(".file");
  cursor?.classList.remove("cursor");
  (cursor = element).classList.add("cursor");
  view.querySelector(".tree [aria-current]")?.removeAttribute("aria-current");
  treeLinkOf(file).ariaCurrent = "true";
  if (element !== headerOf(file)) {
    fold(file, false);
    // A file far from the screen has only an estimated height, within which the line is not found.
    file.querySelector(".patch").style.contentVisibility = "visible";
  }
  if (block) (element === headerOf(file) && block === "start" ? file : element).scrollIntoView({ block });
}

export const moveToFile = (file) => file && moveTo(headerOf(file), "start");

/** Shows a line, or its file if the diff leaves the line out. Returns whether the file is here. */
export function reveal(query) {
  const file = fileAt(query.get("file"));
  if (!file) return false;
  const row = rowAt(file, Number(query.get("line")), query.has("removed"));
  fold(file, false);
  if (row) moveTo(row, "center");
  else moveToFile(file);
  return true;
}

/** Moves to the nearest stop in a direction that passes a test. */
function step(by, wanted, block) {
  const stops = files().flatMap((file) => [headerOf(file), ...(isFolded(file) ? [] : linesOf(file))]);
  const from = current();
  // The first key only shows where the cursor is.
  let at = stops.indexOf(from) + (from === cursor || !from ? by : 0);
  while (stops[at] && !wanted(stops[at], stops[at - 1])) at += by;
  moveTo(stops[at], block);
  if (at === stops.length) document.getElementById("next-page")?.focus();
}

const beginsChange = (row, before) => isChange(row) && !(isChange(before) && before.closest(".file") === row.closest(".file"));
const isHeader = (stop) => stop.matches("header");

bind({
  j: () => step(1, () => true),
  k: () => step(-1, () => true),
  n: () => step(1, beginsChange, "center"),
  p: () => step(-1, beginsChange, "center"),
  J: () => step(1, isHeader, "start"),
  K: () => step(-1, isHeader, "start"),
  o: () => {
    const file = current()?.closest(".file");
    if (!file) return;
    fold(file);
    moveTo(headerOf(file));
  },
});
view.addEventListener("click", (event) => {
  const link = event.target.closest(".tree a");
  if (!link) return;
  event.preventDefault();
  view.querySelector(":popover-open")?.hidePopover();
  const file = view.querySelector(link.hash);
  fold(file, false);
  moveToFile(file);
});
