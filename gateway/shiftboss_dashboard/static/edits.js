// Saves a form of numeric settings without undoing what was changed elsewhere while it was open.

import { ApiError, call } from "./api.js";

// For each edited field, the server's value when the editing began.
const seen = new WeakMap();

const numberOf = (value) => (value === undefined || value === "" ? null : Number(value));

document.addEventListener("input", ({ target }) => {
  if (target.form && "edits" in target.form.dataset && !seen.has(target)) seen.set(target, numberOf(target.defaultValue));
});

/** Sends only the edited fields. If one has changed meanwhile, the first try only says so. */
export async function saveEdits(form, url) {
  const fields = [...form.querySelectorAll("input")];
  const edited = fields.filter((field) => seen.has(field));
  const changes = Object.fromEntries(edited.map((field) => [field.name, numberOf(field.value)]));
  const current = await call(url);
  const present = (field) => numberOf(current[field.name]);
  const overtaken = edited.filter((field) => ![seen.get(field), changes[field.name]].includes(present(field)));
  if (overtaken.length) {
    for (const field of overtaken) seen.set(field, present(field));
    const news = overtaken.map((field) => `“${field.labels[0].textContent.trim()}” was changed to ${present(field) ?? "nothing"} meanwhile.`);
    throw new ApiError({ status: "ABORTED", message: `${news.join(" ")} Nothing was saved; save again to replace that.` });
  }
  const saved = await call(url, "PATCH", { ...changes, etag: current.etag });
  for (const field of fields) {
    seen.delete(field);
    field.defaultValue = saved[field.name] ?? "";
  }
  return saved;
}
