// Updates a part of the DOM in place to match new HTML, keeping the focus and typed text.

// Scripts and the browser set these attributes, so updates from the server leave them alone.
const OWN_ATTRIBUTES = new Set(["open", "aria-busy", "data-refused", "data-settling", "style"]);

/**
 * Returns the key that pairs an old node with a new one. A form is keyed by its call, so that a
 * button never changes its action just as the user presses it.
 */
function keyOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  return `${node.nodeName} ${node.getAttribute("id") ?? node.getAttribute("data-call") ?? ""}`;
}

function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-keep") && fresh.hasAttribute("data-keep")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (OWN_ATTRIBUTES.has(name) || value === old.getAttribute(name)) continue;
    if (name === "tabindex" && old === document.activeElement) continue; // It would lose the focus.
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  morph(old, fresh);
}

export function morph(parent, freshParent) {
  const unused = Map.groupBy([...parent.childNodes].reverse(), keyOf);
  const wanted = [...freshParent.childNodes].map((fresh) => {
    const old = unused.get(keyOf(fresh))?.pop();
    if (old && !old.isEqualNode(fresh)) update(old, fresh);
    return old ?? fresh;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  arrange(parent, wanted);
}

/** Runs a change. If that removes the focused element, the focus goes to what was around it. */
export function keepingFocus(change) {
  const around = [];
  for (let node = document.activeElement; node && node !== document.body; node = node.parentElement) around.push(node);
  change();
  if (document.activeElement !== document.body) return;
  // Not to the next button: a second Enter would then answer a request that nobody has read.
  const heir = around.find((node) => node.checkVisibility());
  if (heir?.tabIndex < 0) heir.tabIndex = -1;
  heir?.focus({ preventScroll: true });
}

/** Puts the nodes in this order. The focused node stays put, since moving it would drop the focus. */
export function arrange(parent, nodes) {
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next || (node.parentNode === parent && node.contains(document.activeElement))) {
      next = node.nextSibling;
    } else {
      parent.insertBefore(node, next);
    }
  }
}
