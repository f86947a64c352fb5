// The editors for a new comment and for a stored one. They are in no slot, and their text is a draft.

import { submit } from "./actions.js";
import { anchorOf, notesUnder, quoteOf } from "./annotations.js";
import { current, moveTo } from "./diff-cursor.js";
import { fold, pathOf, rowsOf, view } from "./diff-layout.js";
import { renewDraft } from "./drafts.js";
import { refresh } from "./page.js";
import { bind } from "./shortcuts.js";

const GUTTER_PIXELS = 48;

const home = document.getElementById("editors");
const editors = [...(home?.children ?? [])];
const [adding, editing] = editors;
const fieldOf = (editor, name) => editor.elements.namedItem(name);
const textOf = (editor) => fieldOf(editor, "text");

function targetOf(editor) {
  return Object.fromEntries([...editor.querySelectorAll("[data-json]")].map(({ name, value }) => [name, JSON.parse(value || "null")]));
}

/** Puts an open editor at its line, or above the diff if this page does not have that. */
function place(editor) {
  const target = targetOf(editor);
  let parent;
  if (editor === adding) {
    const anchor = anchorOf(target);
    parent = anchor && notesUnder(anchor);
    editor.querySelector("label span").textContent = `Comment on ${target.path}${target.line ? `:${target.line}` : ""}`;
  } else {
    parent = view.querySelector(`[data-comment="${target.id}"]`)?.parentElement;
    editor.dataset.call = `PATCH /v1/tasks/${view.dataset.task}/comments/${target.id}`;
    editor.querySelector("label span").textContent = "Edit the comment";
  }
  editor.hidden = false;
  if (editor.parentElement === (parent ?? home)) return;
  // An editor whose file was redrawn has lost the focus, and the next letters would be shortcuts.
  const hadFocus = editor.contains(document.activeElement) || (!editor.isConnected && document.activeElement === document.body);
  (parent ?? home).append(editor);
  if (hadFocus) textOf(editor).focus({ preventScroll: true });
}

function close(editor) {
  editor.reset();
  renewDraft(editor);
  editor.querySelector(".problem").replaceChildren();
  editor.hidden = true;
  home.append(editor);
}

function focus(editor) {
  const file = editor.closest(".file");
  if (file) fold(file, false);
  textOf(editor).focus();
  editor.scrollIntoView({ block: "nearest" });
}

/** Stores what has been typed. Returns whether all of it is stored, or else shows what is not. */
export async function saveTyped() {
  for (const editor of editors.filter(({ hidden }) => !hidden)) {
    if (!textOf(editor).value.trim()) close(editor);
    else if (!(await submit(editor))) {
      focus(editor);
      return false;
    }
  }
  return true;
}

export const hasTyped = () => editors.some((editor) => textOf(editor).value.trim());

async function open(editor, target, text = "") {
  if (hasTyped() && !(await saveTyped())) return;
  editors.forEach(close);
  for (const [name, value] of Object.entries(target)) fieldOf(editor, name).value = JSON.stringify(value);
  textOf(editor).value = text;
  place(editor);
  focus(editor);
}

function commentOn(row) {
  if (!row) return;
  moveTo(row, null);
  const line = Number(row.dataset.line ?? 0);
  const [path, removed] = [pathOf(row.closest(".file")), row.matches(".removed")];
  open(adding, { path, line, removed, quote: line ? quoteOf(row) : "", commit: view.dataset.commit });
}

function pressLine(event) {
  const pressed = event.target.closest(".file [data-line]:not([data-line=''])");
  if (!pressed || event.detail > 1 || !getSelection().isCollapsed) return;
  // Side by side, an unchanged line is there twice.
  const row = rowsOf(pressed.closest(".file")).includes(pressed) ? pressed : pressed.nextElementSibling;
  const onNumber = event.clientX - pressed.getBoundingClientRect().left < GUTTER_PIXELS;
  if (home && (onNumber || (event.pointerType === "touch" && row.matches(".cursor")))) commentOn(row);
  else moveTo(row, null);
}

view.addEventListener("click", pressLine);
if (home) {
  bind({ c: () => commentOn(current()) });
  document.addEventListener("click", ({ target }) => {
    if (target.matches("[data-discards]")) close(target.form);
    if (!target.matches("[data-edits-comment]")) return;
    const { comment: id, text } = target.closest("[data-comment]").dataset;
    target.closest("dialog")?.close();
    open(editing, { id }, decodeURIComponent(text));
  });
  document.addEventListener("acted", refresh);
  for (const editor of editors) {
    let target;
    // Sending empties the form, but for text that was typed meanwhile, which needs its place again.
    editor.addEventListener("reset", () => (target = targetOf(editor)));
    editor.addEventListener("acted", () => {
      if (!textOf(editor).value) return close(editor);
      for (const [name, value] of Object.entries(target)) fieldOf(editor, name).value = JSON.stringify(value);
      renewDraft(editor);
    });
    editor.addEventListener("keydown", ({ key }) => {
      if (key !== "Escape") return;
      if (textOf(editor).value) textOf(editor).blur();
      else close(editor);
    });
    if (textOf(editor).value) place(editor);
  }
  view.addEventListener("annotated", () => editors.filter(({ hidden }) => !hidden).forEach(place));
}
