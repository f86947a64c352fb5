// Marks files as seen, and records a look once all of a one-page diff has been on the screen.

import { call } from "./api.js";
import { current, moveToFile, treeLinkOf } from "./diff-cursor.js";
import { files, fold, isFolded, pathOf, view } from "./diff-layout.js";
import { rendered } from "./messages.js";
import { bind } from "./shortcuts.js";
import { toast } from "./toasts.js";

const displayed = new WeakSet(); // The files whose last line has been on the screen.
let lookRecorded = !("recordsLook" in view.dataset);
let calls = Promise.resolve();

const isSeen = (file) => "seen" in file.dataset;
const counted = (count) => `${count} ${count === 1 ? "file" : "files"}`;

/** Calls go one at a time, so that the last press is the one that counts. */
function save(body) {
  const send = () => call(`/v1/tasks/${view.dataset.task}/seen:mark`, "POST", body);
  return (calls = calls.then(send, send));
}

const unread = () => files().filter((file) => !isSeen(file) && !displayed.has(file));

/** Returns a warning about what has not been on the screen, or "". */
export function unreadWarning() {
  const count = unread().length;
  const later = document.getElementById("next-page") ? "The diff goes on beyond this page." : "";
  return `${count ? `You have not seen all of ${counted(count)}.` : ""} ${later}`.trim();
}

function recordLook() {
  if (lookRecorded || !files().length || unread().length) return;
  lookRecorded = true;
  save({ commit: view.dataset.commit }).catch(() => (lookRecorded = false));
}

function showProgress() {
  const all = files();
  for (const file of all) treeLinkOf(file).toggleAttribute("data-seen", isSeen(file));
  document.getElementById("progress").textContent = all.length ? `${all.filter(isSeen).length} of ${counted(all.length)} seen` : "";
}

function show(file, seen) {
  file.toggleAttribute("data-seen", seen);
  file.querySelector(".seen").ariaPressed = String(seen);
  fold(file, seen);
  showProgress();
}

async function toggle(file) {
  const [seen, path] = [!isSeen(file), pathOf(file)];
  show(file, seen);
  try {
    await save(seen ? { files: { [path]: file.dataset.version } } : { unseenPaths: [path] });
    recordLook();
  } catch (refusal) {
    show(file, !seen);
    toast(rendered(refusal.message), { failure: true });
  }
}

const ends = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    const file = target.closest(".file");
    if (isIntersecting && !isFolded(file)) displayed.add(file);
  }
  recordLook();
});

function watchFiles() {
  for (const end of view.querySelectorAll(".file-end")) ends.observe(end);
  showProgress();
}

bind({
  v: () => {
    const file = current()?.closest(".file");
    if (!file?.querySelector(".seen")) return;
    toggle(file);
    const all = files();
    moveToFile((isSeen(file) && all.slice(all.indexOf(file)).find((later) => !isSeen(later))) || file);
  },
});
view.addEventListener("click", ({ target }) => target.closest(".seen") && toggle(target.closest(".file")));
document.addEventListener("drawn", watchFiles);
watchFiles();
