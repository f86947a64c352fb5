// Moves cards by dragging or by keyboard. Both submit a button in the card's own menu.

const STEPS = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -1, ArrowDown: 1 };
const COLUMNS = ["now", "next", "later", "future", "awaiting", "done"];
const CARD_TYPE = "application/x-shiftboss-card";

// A card that changes column is recreated, so its focus has to be restored.
let focusedTask = null;

const laneOf = (node) => node.closest?.(".lane");
const focus = (card) => card?.querySelector(".name").focus();

function move(task, column) {
  const button = document.getElementById(`move-${task}-${column}`);
  button?.form.requestSubmit(button);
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
    const place = sideways ? COLUMNS.indexOf(laneOf(card).dataset.column) + STEPS[key] : key - 1;
    // Each move is recorded permanently in the card's history, so key repeats are ignored.
    if (!event.repeat) move(card.dataset.task, COLUMNS[place]);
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
document.addEventListener("drawn", () => {
  if (focusedTask && document.activeElement === document.body) focus(document.getElementById(`card-${focusedTask}`));
});

document.addEventListener("dragstart", ({ target, dataTransfer }) => {
  if (!target.matches?.(".tile")) return;
  dataTransfer.setData(CARD_TYPE, target.dataset.task);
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
  move(event.dataTransfer.getData(CARD_TYPE), lane.dataset.column);
});
document.addEventListener("dragend", () => markTarget(null));
