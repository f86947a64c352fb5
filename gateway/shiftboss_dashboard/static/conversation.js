// A page with a conversation: its timeline and its find bar.

import { showArtifacts } from "./artifacts.js";
import { FindBar } from "./find.js";
import { steadily } from "./steady.js";
import { Timeline } from "./timeline.js";

const byId = (id) => document.getElementById(id);
const buttons = { start: byId("start"), earlier: byId("earlier"), later: byId("later"), latest: byId("latest") };
const timeline = new Timeline(byId("timeline"), byId("scroller"), buttons);
const bar = new FindBar(byId("find"), timeline);
showArtifacts(timeline);

document.addEventListener("keydown", (event) => {
  if (!(event.ctrlKey || event.metaKey) || event.altKey) return;
  const key = event.key.toLowerCase();
  if (key === "f") bar.open();
  else if (key === "g" && !bar.form.hidden) bar.step(event.shiftKey ? -1 : 1);
  else return;
  event.preventDefault();
});
document.addEventListener("click", ({ target }) => target.closest("[data-opens-find]") && bar.open());
document.addEventListener("acted", ({ target }) => target.matches(".composer") && timeline.showEnd());

// A message stays in the queue until the agent answers, but is in the conversation once it is delivered.
function deliveredRows() {
  const delivered = (row) => timeline.root.querySelector(`[data-id="${row.id.replace("queued", "message")}"]`);
  return [...document.querySelectorAll(".queued-message:not([hidden])")].filter(delivered);
}

function hideDelivered() {
  for (const row of deliveredRows()) row.hidden = true;
}

hideDelivered();
document.addEventListener("drawn", hideDelivered);
timeline.addEventListener("changed", () => deliveredRows().length && steadily(hideDelivered));

// A link from the search page opens at the item's first match, which is the one in the snippet.
const asked = new URLSearchParams(location.search);
if (asked.has("find")) {
  bar.open();
  bar.input.value = asked.get("find");
  bar.find(Number(asked.get("at")) ? { seq: Number(asked.get("at")), mark: 0 } : null);
}
