// The review pages' keys and dialogs.
//   data-press  the key that presses this element
//   data-opens  the id of the dialog that this button opens
//   data-asks   this dialog asks before a decision: Enter presses its primary button

const TYPING_MS = 700;

const actions = new Map();
let typedAt = -Infinity;

/** Binds keys to functions. */
export function bind(keys) {
  for (const [key, action] of Object.entries(keys)) actions.set(key, action);
}

function answer(dialog, event) {
  if (event.key === "Enter" && event.repeat) return event.preventDefault();
  if (event.target.matches("a, button")) return;
  if (event.key === "Enter") {
    event.preventDefault();
    [...dialog.querySelectorAll("button.primary")].find((button) => button.checkVisibility())?.click();
  } else if (event.key.length === 1 && !event.repeat) {
    typedAt = event.timeStamp;
    dialog.close();
  }
}

function handleKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || target.matches("input, textarea, select")) return;
  const dialog = document.querySelector("dialog[open]");
  if (dialog) return dialog.matches("[data-asks]") && answer(dialog, event);
  if (key.length !== 1) return;
  const element = [...document.querySelectorAll("[data-press]")].find(({ dataset }) => dataset.press === key);
  // A key that means nothing shows that this is text, typed in the belief that a field has the focus.
  if (event.timeStamp - typedAt < TYPING_MS || !(element || actions.has(key) || key === " ")) {
    typedAt = event.timeStamp;
  } else if (key !== " ") {
    event.preventDefault();
    if (!element) actions.get(key)();
    else if (!event.repeat) element.click();
  }
}

document.addEventListener("keydown", handleKey);
document.addEventListener("click", ({ target, defaultPrevented }) => {
  const id = target.closest("[data-opens]")?.dataset.opens;
  if (!id || defaultPrevented) return;
  const dialog = document.getElementById(id);
  dialog.dispatchEvent(new Event("opening"));
  dialog.showModal();
});
