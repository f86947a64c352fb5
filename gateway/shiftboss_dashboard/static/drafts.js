// Keeps what is typed in a form with `data-draft`, which names the form's main text field.
//
// Each tab has its own draft in sessionStorage. A copy in localStorage outlives the tab, and a new
// tab starts with the latest. A draft has the form's request id, so that sending it again after a
// lost response, from any tab, does nothing twice. Fields with `data-remembered` carry over to the
// next draft.
//
// A copy belongs to the tab that wrote it. Another tab that edits it only marks it as replaced, which
// keeps it from new tabs. The writer, if it is still open, takes the mark off again.

import { TOKEN_KEY } from "./token.js";

const PREFIX = "draft:";
const restored = new WeakSet();
const requestIds = new WeakMap();
// The remembered fields of each form that has had input. A live update must not change them.
const pinned = new WeakMap();

const keyOf = (formId) => `${PREFIX}${formId}`;
const copyKeyOf = (formId, requestId = "") => `${keyOf(formId)}:${requestId}`;
const fieldsOf = (form) => [...form.elements].filter((field) => field.name && !["hidden", "submit"].includes(field.type));
const isRemembered = (field) => "remembered" in field.dataset;
const rememberedOf = (form) => valuesOf(fieldsOf(form).filter(isRemembered));
const propertyOf = (field) => (field.type === "checkbox" ? "checked" : "value");
const valuesOf = (fields) => Object.fromEntries(fields.map((field) => [field.name, field[propertyOf(field)]]));
const read = (storage, key) => JSON.parse(storage.getItem(key));
const write = (storage, key, draft) => storage.setItem(key, JSON.stringify(draft));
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

/** Removes the copy of this tab's draft, or marks it if another tab wrote it. */
function retireCopy(formId) {
  const draft = read(sessionStorage, keyOf(formId));
  if (!draft?.requestId) return;
  const key = copyKeyOf(formId, draft.requestId);
  if (!draft.adopted) localStorage.removeItem(key);
  else if (key in localStorage) write(localStorage, key, { ...read(localStorage, key), replaced: true });
}

function reclaimCopies() {
  for (const key of keysOf(sessionStorage, PREFIX)) {
    const draft = read(sessionStorage, key);
    const copyKey = `${key}:${draft.requestId}`;
    if (!draft.adopted && read(localStorage, copyKey)?.replaced) write(localStorage, copyKey, draft);
  }
}

/** Gives a form whose content has changed a new request id, and replaces its draft. */
export function renewDraft(form) {
  requestIds.delete(form);
  const text = form.elements.namedItem(form.dataset.draft);
  if (!text) return;
  const fields = fieldsOf(form);
  const remembered = rememberedOf(form);
  pinned.set(form, remembered);
  const typed = text.value && text.value !== text.defaultValue;
  const draft = typed ? { requestId: requestIdOf(form), time: Date.now(), values: valuesOf(fields) } : { values: remembered };
  withStorage(() => {
    retireCopy(form.id);
    write(sessionStorage, keyOf(form.id), draft);
    if (typed) write(localStorage, copyKeyOf(form.id, draft.requestId), draft);
    if (fields.some(isRemembered)) write(localStorage, keyOf(form.id), { values: remembered });
  });
}

/** Empties a form that has been sent, but for its remembered fields and any text typed since. */
export function clearDraft(form, sent) {
  const typedSince = (field) => field.name === form.dataset.draft && field.value !== sent[field.name];
  const kept = valuesOf(fieldsOf(form).filter((field) => isRemembered(field) || typedSince(field)));
  withStorage(() => localStorage.removeItem(copyKeyOf(form.id, requestIdOf(form))));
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

function forget(storage) {
  for (const key of keysOf(storage, PREFIX)) storage.removeItem(key);
}

/** For the log-in page. A browser that never had a token, as after an upgrade, keeps its drafts. */
export function forgetDraftsIfLoggedOut() {
  withStorage(() => {
    const token = localStorage.getItem(TOKEN_KEY);
    if (!token) forget(sessionStorage);
    if (token !== "") return;
    forget(localStorage);
    localStorage.removeItem(TOKEN_KEY);
  });
}

function fill(form, values) {
  for (const field of fieldsOf(form).filter(({ name }) => name in values)) {
    const [property, value] = [propertyOf(field), values[field.name]];
    const offered = !field.options || [...field.options].some((option) => option.value === value);
    if (offered && field[property] !== value) field[property] = value;
  }
}

/** Release 0.1.0 stored the fields alone, and kept all but the text once they were sent. */
function upgrade(form, values) {
  const wanted = fieldsOf(form).filter((field) => field.name in values && (values[form.dataset.draft] || isRemembered(field)));
  fill(form, Object.fromEntries(wanted.map(({ name }) => [name, values[name]])));
  localStorage.removeItem(keyOf(form.id));
  renewDraft(form);
}

function restore(form) {
  const shared = read(localStorage, keyOf(form.id));
  if (shared && !shared.values) return upgrade(form, shared);
  const copies = keysOf(localStorage, copyKeyOf(form.id)).map((key) => read(localStorage, key));
  const [latest] = copies.filter(({ replaced }) => !replaced).sort((a, b) => b.time - a.time);
  const draft = read(sessionStorage, keyOf(form.id)) ?? (latest ? { ...latest, adopted: true } : shared);
  if (!draft) return;
  fill(form, draft.values);
  pinned.set(form, rememberedOf(form));
  if (!draft.requestId) return;
  requestIds.set(form, draft.requestId);
  form.closest("details")?.setAttribute("open", "");
  write(sessionStorage, keyOf(form.id), draft);
}

function keepPinned(form) {
  // A field that has appeared since, such as the directory's machine, was empty until then.
  const empty = Object.fromEntries(Object.keys(rememberedOf(form)).map((name) => [name, ""]));
  fill(form, { ...empty, ...pinned.get(form) });
}

/** Runs each time that the page has been drawn. */
export function restoreDrafts() {
  for (const form of document.querySelectorAll("form[data-draft]")) {
    if (pinned.has(form)) keepPinned(form);
    else if (!restored.has(form)) withStorage(() => restore(form));
    restored.add(form);
  }
}

withStorage(reclaimCopies);
addEventListener("storage", ({ key, newValue }) => {
  // Logging out in another tab cannot reach this tab's sessionStorage.
  if (key === TOKEN_KEY && newValue === null) forget(sessionStorage);
  else withStorage(reclaimCopies);
});
