// Keeps a live update from changing what a press does. Updates wait while the pointer is on a button.
// A finger gives no such warning, so a control that has just appeared, moved or changed also takes no
// press until there has been time to see it. The keyboard needs neither: focus stays with its element.

import { toast } from "./toasts.js";

const BUTTONS = "[data-call] button, .menu > summary";
const CONTROLS = `${BUTTONS}, [draggable=true]`;
const SETTLE_MS = 800; // Longer than it takes to notice a change and stop a finger.
const LONGEST_HOLD_MS = 4000; // A mouse that was left on a button must not freeze the page.
const RESULT_WITHIN_MS = 1500; // The result of the user's own action is not held back.

const settleTimers = new WeakMap();
const heldUpdates = [];
let holdTimer = null;
let pointedAt = null;
let actedAt = -Infinity;

const contains = (box, x, y) => x >= box.left && x <= box.right && y >= box.top && y <= box.bottom;

function meaningOf(control) {
  if (control.draggable) return control.id;
  const hidden = [...(control.form?.querySelectorAll("[type=hidden]") ?? [])].map(({ value }) => value);
  return JSON.stringify([control.textContent, control.value, control.form?.dataset.call, hidden]);
}

function survey() {
  const shown = [...document.querySelectorAll(CONTROLS)].filter((control) => control.checkVisibility());
  return new Map(shown.map((control) => [control, { box: control.getBoundingClientRect(), meaning: meaningOf(control) }]));
}

function settle(control) {
  control.toggleAttribute("data-settling", true);
  clearTimeout(settleTimers.get(control));
  settleTimers.set(control, setTimeout(() => control.removeAttribute("data-settling"), SETTLE_MS));
}

function apply(updates) {
  const before = survey();
  for (const update of updates) update();
  for (const [control, { box, meaning }] of survey()) {
    const old = before.get(control);
    if (old?.meaning !== meaning || !contains(old.box, box.x + box.width / 2, box.y + box.height / 2)) settle(control);
  }
}

/** Runs a function that changes the page, as soon as that disturbs no press. */
export function steadily(update) {
  if (holdTimer) heldUpdates.push(update);
  else apply([update]);
}

function hold() {
  clearTimeout(holdTimer);
  holdTimer = setTimeout(release, LONGEST_HOLD_MS);
}

function release() {
  clearTimeout(holdTimer);
  holdTimer = null;
  if (heldUpdates.length) apply(heldUpdates.splice(0));
}

function refuseIfSettling(event) {
  // A settling control lets the pointer through, so it is found by its place and is never the target.
  const pressed = (control) => control.checkVisibility() && contains(control.getBoundingClientRect(), event.clientX, event.clientY);
  // What lies over the page covers all controls but its own.
  const layer = event.target.closest("#toasts, .bar, .decisions, dialog, :popover-open, .menu[open]") ?? document;
  if (!event.detail || ![...layer.querySelectorAll("[data-settling]")].some(pressed)) return;
  event.preventDefault();
  toast("The page changed just as you pressed, so nothing was done.", { warning: true });
}

document.addEventListener("pointermove", ({ target }) => {
  const button = target.closest?.(BUTTONS) ?? null;
  if (button === pointedAt) return;
  pointedAt = button;
  if (button && performance.now() - actedAt > RESULT_WITHIN_MS) hold();
  else release();
});
document.addEventListener("pointerdown", ({ target }) => target.closest?.(BUTTONS) && hold());
document.addEventListener("click", refuseIfSettling, true);
// A form is submitted after its button's click event, and must not be redrawn in between.
for (const type of ["click", "keydown", "pointercancel"]) document.addEventListener(type, () => holdTimer && setTimeout(release));
document.documentElement.addEventListener("mouseleave", release);
document.addEventListener("acted", () => {
  actedAt = performance.now();
  release();
});

// The banner comes and goes with the connection, and moves all that is below it.
const banner = document.getElementById("outage");
let bannerHeight = banner.offsetHeight;
new ResizeObserver(() => {
  if (banner.offsetHeight !== bannerHeight) for (const control of survey().keys()) settle(control);
  bannerHeight = banner.offsetHeight;
}).observe(banner);
