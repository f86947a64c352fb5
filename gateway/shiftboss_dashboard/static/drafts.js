// Keeps what is typed in a form with `data-draft`, which names the form's main text field.
//
// Each tab has its own draft in sessionStorage. A copy in localStorage outlives the tab, and a new
// tab starts with the latest. A draft has the form's request id, so that sending it again after a
// lost response, from any tab, does nothing twice. Fields with `data-remembered` carry over to the
// next draft.

import { TOKEN_KEY } from "./token.js";

const PREFIX = "draft:";
const restored = new WeakSet();
const requestIds = new WeakMap();

const keyOf = (formId) => `${PREFIX}${formId}`;
const copyKeyOf = (formId, requestId = "") => `${keyOf(formId)}:${requestId}`;
const fieldsOf = (form) => [...form.elements].filter((field) => field.name && !["hidden", "submit"].includes(field.type));
const isRemembered = (field) => "remembered" in field.dataset;
const propertyOf = (field) => (field.type === "checkbox" ? "checked" : "value");
const valuesOf = (fields) => Object.fromEntries(fields.map((field) => [field.name, field[propertyOf(field)]]));
const read = (storage, key) => JSON.parse(storage.getItem(key));
const keysOf = (storage, prefix) => Object.keys(storage).filter((key) => key.startsWith(prefix));

function withStorage(work) {
  try {
    work();
  } catch {
    // Storage is full or turned off. The form itself still has the text.
  }
}

/** A form keeps its request id until it is edited or has been sent. */
export function requestIdOf(form) {
  if (!requestIds.has(form)) requestIds.set(form, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  return requestIds.get(form);
}

/** Gives a form whose content has changed a new request id, and replaces its draft. */
export function renewDraft(form) {
  const earlier = requestIdOf(form);
  requestIds.delete(form);
  const text = form.elements.namedItem(form.dataset.draft);
  if (!text) return;
  const fields = fieldsOf(form);
  const remembered = valuesOf(fields.filter(isRemembered));
  const typed = text.value && text.value !== text.defaultValue;
  const draft = typed ? { requestId: requestIdOf(form), time: Date.now(), values: valuesOf(fields) } : { values: remembered };
  withStorage(() => {
    localStorage.removeItem(copyKeyOf(form.id, earlier));
    sessionStorage.setItem(keyOf(form.id), JSON.stringify(draft));
    if (typed) localStorage.setItem(copyKeyOf(form.id, draft.requestId), JSON.stringify(draft));
    if (fields.some(isRemembered)) localStorage.setItem(keyOf(form.id), JSON.stringify({ values: remembered }));
  });
}

/** Empties a form that has been sent, but for its remembered fields and any text typed since. */
export function clearDraft(form, sent) {
  const typedSince = (field) => field.name === form.dataset.draft && field.value !== sent[field.name];
  const kept = valuesOf(fieldsOf(form).filter((field) => isRemembered(field) || typedSince(field)));
  form.reset();
  fill(form, kept);
  renewDraft(form);
}

/** Drops this tab's draft of a form on another page, if the draft is this text. */
export function discardDraft(formId, text) {
  withStorage(() => {
    const draft = read(sessionStorage, keyOf(formId));
    if (!Object.values(draft?.values ?? {}).includes(text)) return;
    sessionStorage.removeItem(keyOf(formId));
    localStorage.removeItem(copyKeyOf(formId, draft.requestId));
  });
}

export function forgetDrafts() {
  withStorage(() => {
    for (const storage of [sessionStorage, localStorage]) keysOf(storage, PREFIX).forEach((key) => storage.removeItem(key));
  });
}

function fill(form, values) {
  for (const field of fieldsOf(form).filter(({ name }) => name in values)) {
    const offered = !field.options || [...field.options].some(({ value }) => value === values[field.name]);
    if (offered) field[propertyOf(field)] = values[field.name];
  }
}

function restore(form) {
  const copies = keysOf(localStorage, copyKeyOf(form.id)).map((key) => read(localStorage, key));
  const [latest] = copies.sort((a, b) => b.time - a.time);
  const draft = read(sessionStorage, keyOf(form.id)) ?? latest ?? read(localStorage, keyOf(form.id));
  fill(form, draft?.values ?? {});
  if (!draft?.requestId) return;
  requestIds.set(form, draft.requestId);
  form.closest("details")?.setAttribute("open", "");
  sessionStorage.setItem(keyOf(form.id), JSON.stringify(draft));
}

export function restoreDrafts() {
  for (const form of document.querySelectorAll("form[data-draft]")) {
    if (!restored.has(form)) withStorage(() => restore(form));
    restored.add(form);
  }
}

// Logging out in another tab cannot reach this tab's sessionStorage.
addEventListener("storage", ({ key, newValue }) => key === TOKEN_KEY && !newValue && forgetDrafts());
