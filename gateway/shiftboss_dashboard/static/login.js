// The log-in page: redeems a link's code, or checks a pasted token, and stores the token.

import { send } from "./api.js";
import { storeToken } from "./token.js";

const form = document.getElementById("login");
const NO_STORAGE = "This browser lets the page store nothing. Allow site data for this address, and try again.";

function showProblem(text) {
  // Every second piece was between backquotes.
  const code = (textContent) => Object.assign(document.createElement("code"), { textContent });
  const pieces = text.split("`").map((piece, at) => (at % 2 ? code(piece) : piece));
  document.querySelector(".problem").replaceChildren(...pieces);
  document.getElementById("ways-in").hidden = false;
}

function redirect() {
  if (!form.dataset.next) return location.reload(); // The form is shown at the requested page's own URL.
  const goal = new URL(form.dataset.next, location.href);
  goal.hash ||= location.hash; // It may hold a passkey's grant.
  location.replace(goal);
}

async function logIn(fields) {
  try {
    const response = await send("/login", { method: "POST", body: new URLSearchParams(fields) });
    storeToken((await response.json()).token);
    redirect();
  } catch (error) {
    showProblem(error instanceof DOMException ? NO_STORAGE : error.message);
  }
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  logIn(new FormData(form));
});
// Before this script ran, submitting would have posted to the page itself.
form.querySelector("button").disabled = false;
if (form.dataset.code) logIn({ code: form.dataset.code });
