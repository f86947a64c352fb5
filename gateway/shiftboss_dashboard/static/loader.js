// A browser sends no token when it navigates, so the server answers with this loader. It asks for
// the same address again, with the token, and replaces itself with the answer.

import { authorization } from "./token.js";

const head = [...document.querySelectorAll("meta, title, [rel=icon]")].map((tag) => tag.outerHTML).join("");

function plainPage(textContent) {
  return head + Object.assign(document.createElement("pre"), { textContent }).outerHTML;
}

async function page() {
  const headers = { accept: "text/html", "shiftboss-loader": "1", ...authorization() };
  const response = await fetch(location.href, { headers });
  const text = await response.text();
  // Anything else, such as JSON with an agent's text in it, must not be parsed as HTML.
  return response.headers.get("content-type").startsWith("text/html") ? text : plainPage(text);
}

// Unlike replacing elements, document.write runs the page's scripts and styles as a navigation
// does. Calling document.open before the fetch delays the load event, so that the browser restores
// the scroll position only once there is content to scroll.
document.open();
document.write(await page().catch(() => plainPage("Shiftboss cannot be reached. Reload when it is back.")));
// The page's scripts handle its buttons, and a click before they have run would be lost.
const { style } = document.documentElement;
style.pointerEvents = "none";
document.addEventListener("DOMContentLoaded", () => style.removeProperty("pointer-events"));
document.close();
