// One task's review.

import "./page.js"; // It restores the drafts, which the editors open with.
import { hasTyped, saveTyped } from "./comments.js";
import { unreadWarning } from "./seen.js";

document.getElementById("merge")?.addEventListener("opening", () => {
  const typed = hasTyped() ? "You have not added the comment that you typed." : "";
  document.getElementById("unread").textContent = `${unreadWarning()} ${typed}`.trim();
});
// A comment that is still in its editor goes with the others.
const sending = document.getElementById("send-back");
sending.addEventListener("opening", async () => {
  const form = sending.querySelector("[data-draft]");
  if (!hasTyped()) return;
  form.ariaBusy = "true";
  const saved = await saveTyped();
  form.ariaBusy = null;
  if (!saved) sending.close();
});
