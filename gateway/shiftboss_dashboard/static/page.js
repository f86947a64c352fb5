// Runs on every page: updates the slots, submits forms and handles keyboard shortcuts.

import { leaving, submit } from "./actions.js";
import { Stream, showOutage } from "./api.js";
import { renewDraft, restoreDrafts } from "./drafts.js";
import { keepingFocus, morph } from "./morph.js";
import { steadily } from "./steady.js";
import { localize, parse } from "./times.js";
import { showCarriedToast } from "./toasts.js";

const title = document.title;
const { live } = document.body.dataset;
const stream = live === undefined ? null : new Stream(() => live || location.pathname + location.search, draw, reloadIfGone);

/** Has every slot sent again, after a change that the server does not announce. */
export const refresh = () => stream.restart();

function drawn() {
  restoreDrafts();
  const needs = Number(document.querySelector("[data-badge]")?.dataset.badge);
  document.title = needs ? `(${needs}) ${title}` : title;
  document.dispatchEvent(new Event("drawn"));
}

function draw({ region, slots, problem }) {
  const redraw = () => {
    for (const [id, html] of Object.entries(slots)) {
      const slot = document.getElementById(id);
      // What a person is asked to confirm stays as it was when the question was put.
      if (!slot.closest("[data-asks][open]")) morph(slot, parse(html));
    }
    showOutage(region, problem);
    drawn();
  };
  steadily(() => keepingFocus(redraw));
}

function reloadIfGone({ status }) {
  if (status === "NOT_FOUND" && !leaving) location.reload();
  return status === "NOT_FOUND";
}

function closeMenus(except) {
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(except);
}

function handleKey(event) {
  const { key, target } = event;
  const command = event.ctrlKey || event.metaKey;
  if (key === "Escape") {
    target.closest(".menu")?.querySelector("summary").focus();
    closeMenus(null);
  } else if (key === "Enter" && command && target.matches("textarea")) {
    target.form.requestSubmit();
  } else if (!command && !event.altKey && !target.matches("input, textarea, select, canvas")) {
    const field = [...document.querySelectorAll("[data-key]")].find(({ dataset }) => dataset.key === key);
    field?.focus();
    if (field) event.preventDefault();
  }
}

document.addEventListener("submit", (event) => {
  if (!event.target.dataset.call) return;
  event.preventDefault();
  submit(event.target, event.submitter);
});
document.addEventListener("click", (event) => {
  // Ignore the second click of a double click: the next request's button may have moved here.
  if (event.detail > 1 && event.target.closest("[data-call] button")) event.preventDefault();
  closeMenus(event.target);
});
document.addEventListener("input", ({ target }) => target.form && renewDraft(target.form));
document.addEventListener("keydown", handleKey);
document.addEventListener("close", ({ target }) => target.matches("[data-asks]") && refresh(), true);
document.addEventListener("acted", ({ target }) => {
  // The form's menu has closed, and a hidden button cannot keep the focus.
  const lost = target.contains(document.activeElement) || document.activeElement === document.body;
  if (lost) target.closest(".menu")?.querySelector("summary").focus({ preventScroll: true });
});

for (const field of document.querySelectorAll("[data-utc-offset]")) field.value = -new Date().getTimezoneOffset();
localize(document);
setInterval(() => localize(document, "time[data-as=for], time[data-as=ago]"), 1000);
drawn();
showCarriedToast();
stream?.restart();
