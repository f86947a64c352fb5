// The list of reviews.

import { call } from "./api.js";
import { rendered } from "./messages.js";
import { bind } from "./shortcuts.js";
import { toast } from "./toasts.js";

function step(by) {
  const links = [...document.querySelectorAll(".review-row a.name")];
  const at = links.indexOf(document.activeElement);
  links[at < 0 ? 0 : at + by]?.focus();
}

function report({ outcomes = [] }) {
  const count = outcomes.filter(({ queued }) => queued).length;
  const queued = `${count} ${count === 1 ? "task is" : "tasks are"} queued to merge.`;
  const problems = outcomes.filter(({ problem }) => problem).map(({ task, problem }) => `#${task.id}: ${problem}`);
  toast(rendered([queued, ...problems].join("\n")), { failure: problems.length > 0 });
}

bind({ j: () => step(1), k: () => step(-1) });
document.getElementById("merge-all").addEventListener("acted", ({ currentTarget, detail }) => {
  currentTarget.close();
  report(detail);
});
// If this fails, the next summary only covers a longer time.
if (document.querySelector("[data-starts-review]")) call("/v1/reviews:start", "POST", {}).catch(() => {});
