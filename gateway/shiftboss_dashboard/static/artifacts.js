// Shows a timeline's pictures, and downloads its files. An <img> or a link cannot send the token, so
// this script fetches the content.
//
// A blob's address has the dashboard's origin, so an HTML or SVG blob could read the token. The server
// sends everything but a plain picture as application/octet-stream, and the blob keeps that type.

import { send } from "./api.js";
import { toast } from "./toasts.js";

const LOAD_WITHIN_PX = 800;
const DOWNLOAD_START_MS = 60_000;

export function showArtifacts(timeline) {
  const addresses = new Map(); // Of each box's blob, or null before it has one.

  async function fetchFor(element) {
    const response = await send(`/v1${timeline.path}/items/${element.closest(".item").dataset.id}/content`);
    return URL.createObjectURL(await response.blob());
  }

  async function draw(box) {
    let address;
    try {
      address = await fetchFor(box);
    } catch ({ message }) {
      const retry = create("button", { className: "small", textContent: "Try again", onclick: () => draw(box) });
      return box.replaceChildren(create("p", {}, `${message} `, retry));
    }
    addresses.set(box, address);
    const onerror = () => box.replaceChildren(create("p", {}, "This is not a picture that the browser can show."));
    const image = create("img", { src: address, alt: box.dataset.title, onerror });
    box.replaceChildren(create("button", { title: "Enlarge", onclick: () => enlarge(image) }, image));
  }

  const nearView = new IntersectionObserver(
    (entries) => {
      for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
        nearView.unobserve(target);
        draw(target);
      }
    },
    { root: timeline.scroller, rootMargin: `${LOAD_WITHIN_PX}px` },
  );

  function track() {
    for (const [box, address] of addresses) {
      if (box.isConnected) continue;
      nearView.unobserve(box);
      URL.revokeObjectURL(address);
      addresses.delete(box);
    }
    for (const box of timeline.root.querySelectorAll(".picture")) {
      if (addresses.has(box)) continue;
      addresses.set(box, null);
      nearView.observe(box);
    }
  }

  async function download(button) {
    const href = await fetchFor(button);
    create("a", { href, download: button.dataset.downloads }).click();
    setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_START_MS);
  }

  timeline.addEventListener("changed", track);
  timeline.root.addEventListener("click", ({ target }) => {
    if (target.matches("[data-downloads]")) download(target).catch(({ message }) => toast(message, { failure: true }));
  });
  track();
}

function enlarge({ src, alt }) {
  const close = create("button", { textContent: "Close" });
  const dialog = create("dialog", { className: "enlarged", ariaLabel: alt }, close, create("img", { src, alt }));
  dialog.addEventListener("click", () => dialog.close());
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}

function create(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}
