// Moves cards by dragging, by keyboard or by menu. Each submits a button in the card's own menu.

import { submit } from "./actions.js";

const STEPS = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -1, ArrowDown: 1 };
const COLUMNS = ["now", "next", "later", "future", "awaiting", "done"];
const CARD_TYPE = "application/x-shiftboss-card";
const DRAWN_WITHIN_MS = 2000;

// The page shows a move only after a moment, and presses come faster than that. So each card's latest
// moves are kept here: the columns that it has passed through, the last request, and when that ended.
const recentMoves = new Map();

// A card that changes column is recreated, so its focus has to be restored.
let focusedTask = null;

const laneOf = (node) => node.closest?.(".lane");
const focus = (card) => card?.querySelector(".name").focus();

/** Returns the columns of a card's latest moves. The last is where it is, or is about to be. */
function pathOf(card) {
  const shown = laneOf(card).dataset.column;
  const path = recentMoves.get(card.id)?.path;
  return path?.includes(shown) ? path : [shown]; // In any other column, someone else has moved it.
}

function move(card, column) {
  const button = card?.querySelector(`[data-to="${column}"]`);
  if (!button || column === pathOf(card).at(-1)) return;
  const { form } = button;
  const earlier = recentMoves.get(card.id)?.request;
  const moves = { path: [...pathOf(card), column], endedAt: Infinity };
  recentMoves.set(card.id, moves);
  moves.request = Promise.resolve(earlier).then(async () => {
    await submit(form, button);
    moves.endedAt = performance.now();
    if (form.dataset.refused) moves.path = [];
  });
}

function neighbour(card, key) {
  const step = STEPS[key];
  const cards = [...card.parentElement.children];
  if (key === "ArrowUp" || key === "ArrowDown") return cards[cards.indexOf(card) + step];
  const lists = [...document.querySelectorAll(".lane .cards:has(.tile)")];
  const beside = [...(lists[lists.indexOf(card.parentElement) + step]?.children ?? [])];
  return beside[cards.indexOf(card)] ?? beside.at(-1);
}

function handleKey(event) {
  const { key, target } = event;
  const card = target.closest(".tile");
  if (!card || target.closest(".menu[open]") || event.ctrlKey || event.metaKey || event.altKey) return;
  const sideways = key === "ArrowLeft" || key === "ArrowRight";
  if (/^[1-6]$/.test(key) || (sideways && event.shiftKey)) {
    const place = sideways ? COLUMNS.indexOf(pathOf(card).at(-1)) + STEPS[key] : key - 1;
    // Each move is recorded permanently in the card's history, so key repeats are ignored.
    if (!event.repeat) move(card, COLUMNS[place]);
  } else if (key in STEPS) {
    focus(neighbour(card, key));
  } else {
    return;
  }
  event.preventDefault();
}

function markTarget(target) {
  for (const lane of document.querySelectorAll(".lane")) lane.classList.toggle("target", lane === target);
}

document.addEventListener("keydown", (event) => {
  focusedTask = event.target.closest(".tile")?.dataset.task;
  handleKey(event);
});
document.addEventListener("focusin", ({ target }) => {
  focusedTask = target.matches(":focus-visible") && target.closest(".tile")?.dataset.task;
});
document.addEventListener("pointerdown", () => (focusedTask = null));
document.addEventListener("click", (event) => {
  const column = event.target.dataset?.to;
  if (!column || event.defaultPrevented) return;
  event.preventDefault();
  move(event.target.closest(".tile"), column);
});
document.addEventListener("drawn", () => {
  for (const [id, { endedAt }] of recentMoves) if (performance.now() - endedAt > DRAWN_WITHIN_MS) recentMoves.delete(id);
  if (focusedTask && document.activeElement === document.body) focus(document.getElementById(`card-${focusedTask}`));
});

document.addEventListener("dragstart", ({ target, dataTransfer }) => {
  if (!target.matches?.(".tile")) return;
  dataTransfer.setData(CARD_TYPE, target.id);
  dataTransfer.effectAllowed = "move";
});
document.addEventListener("dragover", (event) => {
  const lane = event.dataTransfer.types.includes(CARD_TYPE) && laneOf(event.target);
  markTarget(lane);
  if (lane) event.preventDefault();
});
document.addEventListener("drop", (event) => {
  const lane = laneOf(event.target);
  if (!lane) return;
  event.preventDefault();
  markTarget(null);
  move(document.getElementById(event.dataTransfer.getData(CARD_TYPE)), lane.dataset.column);
});
document.addEventListener("dragend", () => markTarget(null));
