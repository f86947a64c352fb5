// The log-in page: redeems a link's code, or checks a pasted token, and stores the token.

import { send } from "./api.js";
import { forgetDraftsIfLoggedOut } from "./drafts.js";
import { rendered } from "./messages.js";
import { storedToken, storeToken } from "./token.js";

const form = document.getElementById("login");
const NO_STORAGE = "This browser lets the page store nothing. Allow site data for this address, and try again.";

function showProblem(error) {
  document.querySelector(".problem").replaceChildren(rendered(error instanceof DOMException ? NO_STORAGE : error.message));
  document.getElementById("ways-in").hidden = false;
}

function redirect() {
  if (!form.dataset.next) return location.reload(); // The form is shown at the requested page's own URL.
  const goal = new URL(form.dataset.next, location.href);
  goal.hash ||= location.hash; // It may hold a passkey's grant.
  location.replace(goal);
}

async function logIn(fields) {
  const response = await send("/login", { method: "POST", body: new URLSearchParams(fields) });
  storeToken((await response.json()).token);
  redirect();
}

async function followLink(code) {
  try {
    await logIn({ code });
  } catch (error) {
    if (error.reason !== "LOGIN_CODE_SPENT" || !storedToken()) throw error;
    // A browser that is still logged in needs no link.
    await logIn({ token: storedToken() }).catch(() => Promise.reject(error));
  }
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  // A pasted link may name another of the server's addresses, so only its query is followed.
  const link = form.elements.token.value.trim().match(/\/login\?\S*code=\S+$/);
  if (link) location.replace(link[0]);
  else logIn(new FormData(form)).catch(showProblem);
});
forgetDraftsIfLoggedOut();
// Before this script ran, submitting would have posted to the page itself.
form.querySelector("button").disabled = false;
if (form.dataset.code) followLink(form.dataset.code).catch(showProblem);
