// Lays out a diff's files unified or side by side, and folds them.

const LAYOUT_KEY = "diffLayout";

export const view = document.getElementById("diff");
const button = document.getElementById("layout");
const wide = matchMedia("(min-width: 901px)");
const unifiedRows = new WeakMap();

export const files = () => [...view.querySelectorAll(".file")];
export const pathOf = (file) => decodeURIComponent(file.dataset.path);
export const isFolded = (file) => file.querySelector(".fold").ariaExpanded === "false";
const bodyOf = (file) => file.querySelector(".patch > div");
const is = (row, kind) => row?.classList.contains(kind) ?? false;

/** Returns a file's rows in the order of the unified diff, whatever the layout. */
export function rowsOf(file) {
  if (!unifiedRows.has(file)) unifiedRows.set(file, [...bodyOf(file).children]);
  return unifiedRows.get(file);
}

function pair(left, right) {
  const row = Object.assign(document.createElement("div"), { className: "pair" });
  row.append(...[left, right].map((side) => side ?? document.createElement("div")));
  return row;
}

function oldSideOf(kept) {
  const copy = kept.cloneNode(true);
  copy.className = "kept";
  copy.dataset.line = kept.dataset.old ?? "";
  copy.ariaHidden = "true";
  return copy;
}

function* sideBySide(rows) {
  for (let at = 0; at < rows.length; ) {
    if (is(rows[at], "hunk")) yield rows[at++];
    else if (is(rows[at], "kept")) yield pair(oldSideOf(rows[at]), rows[at++]);
    else {
      const sides = { removed: [], added: [], hunk: [] };
      const inChange = (row) => is(row, "removed") || is(row, "added") || row?.textContent.startsWith("\\");
      while (inChange(rows[at])) sides[rows[at].classList[0]].push(rows[at++]);
      const [removed, added] = [sides.removed.reverse(), sides.added.reverse()];
      const waits = (ours, theirs) => ours.at(-1)?.hasAttribute("data-paired") && theirs.at(-1)?.hasAttribute("data-paired") === false;
      while (removed.length || added.length) {
        const [left, right] = [waits(removed, added), waits(added, removed)];
        yield pair(left ? null : removed.pop(), right ? null : added.pop());
      }
      yield* sides.hunk;
    }
  }
}

function layOutFile(file, split) {
  const rows = rowsOf(file);
  // A new or a deleted file has only one side.
  const twoSided = ["added", "removed"].every((kind) => rows.some((row) => is(row, kind) || is(row, "kept")));
  if ((split && twoSided) === file.classList.contains("split")) return;
  const body = document.createElement("div");
  for (const row of file.classList.toggle("split") ? sideBySide(rows) : rows) body.append(row);
  bodyOf(file).replaceWith(body);
}

function layOut() {
  const split = wide.matches && localStorage.getItem(LAYOUT_KEY) === "split";
  button.ariaPressed = String(split);
  for (const file of files()) if (!isFolded(file)) layOutFile(file, split);
  view.dispatchEvent(new Event("laidout"));
}

export function fold(file, folded = !isFolded(file)) {
  if (folded === isFolded(file)) return;
  file.querySelector(".fold").ariaExpanded = String(!folded);
  // Folding from the middle of a long file would leave the reader far below it.
  if (folded) file.scrollIntoView({ block: "nearest" });
  else layOut();
}

button.addEventListener("click", () => {
  localStorage.setItem(LAYOUT_KEY, button.ariaPressed === "true" ? "unified" : "split");
  layOut();
  view.querySelector(".cursor")?.scrollIntoView({ block: "nearest" });
});
view.addEventListener("click", ({ target }) => target.closest(".fold") && fold(target.closest(".file")));
// Selecting text takes in only the side on which it began.
view.addEventListener("pointerdown", ({ target }) => {
  view.dataset.side = target.closest(".pair > :first-child") ? "old" : "new";
});
wide.addEventListener("change", layOut);
document.addEventListener("drawn", layOut);
layOut();
