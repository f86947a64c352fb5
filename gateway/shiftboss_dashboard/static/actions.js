// Forms that call the API. A form, or one of its buttons, has these attributes:
//   data-call     the method and the route; the fields are the body, by their names, and a.b is nested,
//                 and the checked boxes a[1], a[2] are a list of their numbers; a[0].b is in a list,
//                 and the checked fields of one name with data-numbers are a list of their values
//   data-confirm  a question to ask first
//   data-done     the notice to show afterwards, with {field} for a field of the response
//   data-link     the URL that the notice links to
//   data-edits    the form holds settings, of which only the edited ones are saved
//   data-leaves-for  the page to go to afterwards, which then shows the notice

import { call } from "./api.js";
import { uploadsDone } from "./attached-files.js";
import { clearDraft, renewDraft, requestIdOf } from "./drafts.js";
import { saveEdits } from "./edits.js";
import { rendered } from "./messages.js";
import { tomorrowMorning } from "./times.js";
import { toast, toastOnNextPage } from "./toasts.js";

const INDEXED = /^(\w+)\[(\d+)\]$/;

/** Whether a call is removing what this page shows. A reload meanwhile would lose the response. */
export let leaving = false;

function valueOf(field, form) {
  if ("numbers" in field.dataset) return new FormData(form).getAll(field.name).filter(Boolean).map(Number);
  if (field.type === "checkbox") return field.checked;
  if (field.type === "submit") return field.value === "{tomorrow}" ? tomorrowMorning() : field.value || true;
  if (field.type === "hidden" && field.value === "{once}") return requestIdOf(form);
  if ("json" in field.dataset) return JSON.parse(field.value);
  if ("lines" in field.dataset) return field.value.split("\n").map((line) => line.trim()).filter(Boolean);
  if (field.value === "") return undefined;
  if ("list" in field.dataset) return field.value.split(/[\s,]+/).filter(Boolean);
  return field.type === "number" ? field.valueAsNumber : field.value;
}

/** Returns the object that "a" or "a[0]" names, which it makes if need be. */
function objectIn(parent, key) {
  const [, list, index] = key.match(INDEXED) ?? [];
  return list ? ((parent[list] ??= [])[index] ??= {}) : (parent[key] ??= {});
}

function bodyOf(form, button) {
  const counts = (field) =>
    field.type === "submit" ? field === button : [undefined, button?.dataset.is].includes(field.dataset.onlyFor);
  const body = {};
  for (const field of [...form.elements].filter((field) => field.name && counts(field))) {
    const [, list, entry] = field.name.match(INDEXED) ?? [];
    if (list) {
      if (field.checked) (body[list] ??= []).push(Number(entry));
      continue;
    }
    const path = field.name.split(".");
    const name = path.pop();
    path.reduce(objectIn, body)[name] = valueOf(field, form);
  }
  // Attempts take the place of the one agent.
  if (body.each?.length) delete body.agent;
  return body;
}

/** Resets a submitted form so that it tracks the server again. */
function resetForm(form, sent) {
  form.closest(".menu")?.removeAttribute("open");
  if (form.dataset.draft) return clearDraft(form, sent);
  form.reset();
  renewDraft(form);
}

/** Shows a refusal in its form, or as a notice if the form has no place for it. */
export function showRefusal(form, message) {
  const problem = form.querySelector(".problem");
  if (problem?.isConnected) problem.replaceChildren(rendered(message));
  else toast(rendered(message), { failure: true });
}

/** Returns whether the call succeeded. */
export async function submit(form, button) {
  const { call: route, confirm: question, done, link = "" } = { ...form.dataset, ...button?.dataset };
  if (form.ariaBusy || (question && !confirm(question))) return false;
  form.ariaBusy = "true";
  try {
    if (!(await uploadsDone(form))) return false;
    const [method, url] = route.replace("{once}", requestIdOf(form)).split(" ");
    const body = bodyOf(form, button);
    if (form.dataset.leavesFor) leaving = true;
    const answer = await ("edits" in form.dataset ? saveEdits(form, url) : call(url, method, method === "DELETE" ? undefined : body));
    const filled = (text) => text.replace(/\{(\w+)\}/g, (whole, name) => answer[name] ?? whole);
    form.querySelector(".problem")?.replaceChildren();
    delete form.dataset.refused;
    resetForm(form, body);
    if (done) (form.dataset.leavesFor ? toastOnNextPage : toast)(filled(done), { link: filled(link) });
    form.dispatchEvent(new CustomEvent("acted", { bubbles: true, detail: answer }));
    if (form.dataset.leavesFor) location.assign(form.dataset.leavesFor);
    return true;
  } catch (refusal) {
    if (form.dataset.leavesFor) leaving = false;
    form.dataset.refused = refusal.reason;
    showRefusal(form, refusal.message);
    return false;
  } finally {
    form.ariaBusy = null;
  }
}
