// Saves drafts of forms with `data-draft`. The attribute names the field to clear after submitting.

const restored = new WeakSet();

const keyOf = (form) => `draft:${form.id}`;
const fieldsOf = (form) => [...form.elements].filter((field) => field.name && !["hidden", "submit"].includes(field.type));
const propertyOf = (field) => (field.type === "checkbox" ? "checked" : "value");

export function saveDraft(form) {
  const values = Object.fromEntries(fieldsOf(form).map((field) => [field.name, field[propertyOf(field)]]));
  try {
    if (Object.values(values).some(Boolean)) localStorage.setItem(keyOf(form), JSON.stringify(values));
    else localStorage.removeItem(keyOf(form));
  } catch {
    // Storage is full or turned off. The form itself still has the text.
  }
}

function draftOf(form) {
  try {
    return JSON.parse(localStorage.getItem(keyOf(form))) ?? {};
  } catch {
    return {};
  }
}

export function restoreDrafts() {
  for (const form of document.querySelectorAll("form[data-draft]")) {
    if (restored.has(form)) continue;
    restored.add(form);
    const draft = draftOf(form);
    for (const field of fieldsOf(form).filter(({ name }) => name in draft)) {
      const offered = !field.options || [...field.options].some(({ value }) => value === draft[field.name]);
      if (offered) field[propertyOf(field)] = draft[field.name];
    }
  }
}
