// Lays out a timeline's items, and collapses consecutive steps or undone items into one row.

import { arrange } from "./morph.js";

function runsOf(items) {
  const runs = [];
  for (const item of items) {
    const last = runs.at(-1);
    if (item.dataset.group && item.dataset.group === last?.[0].dataset.group) last.push(item);
    else runs.push([item]);
  }
  return runs;
}

const counted = (count, noun) => (count ? `${count} ${noun}${count === 1 ? "" : "s"}` : "");

function labelOf(run) {
  if (run[0].dataset.group === "undone") return `${counted(run.length, "item")} undone`;
  const count = (selector) => run.filter((item) => item.matches(selector)).length;
  const failed = count(".failed") ? `${count(".failed")} failed` : "";
  const current = run.at(-1).matches(".unfinished") ? run.at(-1).querySelector("summary span")?.textContent : "";
  const parts = [counted(count(".tool"), "tool call"), counted(count(".reasoning"), "thought"), failed, current];
  return parts.filter(Boolean).join(" · ") || counted(run.length, "step");
}

function newGroup(run) {
  const group = document.createElement("details");
  group.className = "group";
  group.dataset.group = run[0].dataset.group;
  // Keep the group open if the user is reading one of its items.
  group.open = run.some((item) => item.querySelector("details[open]") || item.contains(document.activeElement));
  group.innerHTML = "<summary><span></span></summary><div></div>";
  return group;
}

export function layOut(root, items) {
  const taken = new Set();
  const rows = runsOf(items).map((run) => {
    const kind = run[0].dataset.group;
    if (run.length === 1 && kind !== "undone") return run[0];
    const old = run.map((item) => item.closest(".group")).find((group) => group?.dataset.group === kind && !taken.has(group));
    const group = old ?? newGroup(run);
    taken.add(group);
    group.firstChild.firstChild.textContent = labelOf(run);
    arrange(group.lastChild, run);
    return group;
  });
  const kept = new Set([...rows, ...items]);
  for (const row of root.querySelectorAll(".group, .item")) if (!kept.has(row)) row.remove();
  arrange(root, rows);
}

/** Opens every folded row around an element. */
export function unfold(element) {
  for (let row = element.closest("details"); row; row = row.parentElement.closest("details")) row.open = true;
}
