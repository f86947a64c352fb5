// Forms that call the API. A form, or one of its buttons, has these attributes:
//   data-call     the method and the route; the fields are the body, by their names, and a.b is nested
//   data-confirm  a question to ask first
//   data-done     the notice to show afterwards, with {field} for a field of the response
//   data-link     the URL that the notice links to
//   data-leaves-for  the page to go to afterwards, if the call removes what this page shows

import { call } from "./api.js";
import { saveDraft } from "./drafts.js";
import { tomorrowMorning } from "./times.js";
import { toast } from "./toasts.js";

// A form keeps its request id until it is edited, so a retry after a lost response is idempotent.
const requestIds = new WeakMap();

/** Whether a call is removing what this page shows. A reload meanwhile would lose the response. */
export let leaving = false;

function requestIdOf(form) {
  if (!requestIds.has(form)) requestIds.set(form, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  return requestIds.get(form);
}

function valueOf(field, form) {
  if (field.type === "checkbox") return field.checked;
  if (field.type === "submit") return field.value === "{tomorrow}" ? tomorrowMorning() : field.value || true;
  if (field.type === "hidden" && field.value === "{once}") return requestIdOf(form);
  if ("lines" in field.dataset) return field.value.split("\n").map((line) => line.trim()).filter(Boolean);
  if (field.value === "") return undefined;
  return field.type === "number" ? field.valueAsNumber : field.value;
}

function bodyOf(form, button) {
  const counts = (field) =>
    field.type === "submit" ? field === button : [undefined, button?.dataset.is].includes(field.dataset.onlyFor);
  const body = {};
  for (const field of [...form.elements].filter((field) => field.name && counts(field))) {
    const path = field.name.split(".");
    const name = path.pop();
    path.reduce((parent, key) => (parent[key] ??= {}), body)[name] = valueOf(field, form);
  }
  return body;
}

/** Resets a submitted form so that it tracks the server again. A draft typed since submitting is kept. */
function resetForm(form, sent) {
  requestIds.delete(form);
  form.closest(".menu")?.removeAttribute("open");
  const typed = form.elements.namedItem(form.dataset.draft);
  if (typed) {
    if (typed.value === sent[typed.name]) typed.value = "";
    saveDraft(form);
  } else {
    for (const field of form.querySelectorAll("input, textarea")) {
      if (form.dataset.call.startsWith("PATCH")) Object.assign(field, { defaultValue: field.value, defaultChecked: field.checked });
    }
    form.reset();
  }
}

export async function submit(form, button) {
  const { call: route, confirm: question, done, link = "" } = { ...form.dataset, ...button?.dataset };
  if (form.ariaBusy || (question && !confirm(question))) return;
  const [method, url] = route.replace("{once}", requestIdOf(form)).split(" ");
  const body = bodyOf(form, button);
  const problem = form.querySelector(".problem");
  form.ariaBusy = "true";
  if (form.dataset.leavesFor) leaving = true;
  try {
    const answer = await call(url, method, method === "DELETE" ? undefined : body);
    const filled = (text) => text.replace(/\{(\w+)\}/g, (whole, name) => answer[name] ?? whole);
    problem?.replaceChildren();
    delete form.dataset.refused;
    resetForm(form, body);
    if (done) toast(filled(done), { link: filled(link) });
    form.dispatchEvent(new Event("acted", { bubbles: true }));
    if (form.dataset.leavesFor) location.assign(form.dataset.leavesFor);
  } catch (refusal) {
    if (form.dataset.leavesFor) leaving = false;
    form.dataset.refused = refusal.reason;
    if (problem?.isConnected) problem.textContent = refusal.message;
    else toast(refusal.message, { failure: true });
  } finally {
    form.ariaBusy = null;
  }
}

export function edited(form) {
  requestIds.delete(form);
  if (form.dataset.draft) saveDraft(form);
}
