// Refreshes each running desktop's thumbnail every few seconds. An <img> cannot send the token, so
// this script fetches the image.

import { send } from "./api.js";

const EVERY_MS = 4000;
const loading = new WeakSet();

async function load(image) {
  if (document.hidden || loading.has(image)) return;
  loading.add(image);
  try {
    const picture = await (await send(image.dataset.src)).blob();
    image.src = URL.createObjectURL(picture);
    await image.decode();
  } catch {
    // The desktop has stopped or the server is unreachable. The page shows both elsewhere.
  } finally {
    URL.revokeObjectURL(image.src);
    loading.delete(image);
  }
}

const loadAll = () => document.querySelectorAll(".thumbnail img").forEach(load);

document.addEventListener("drawn", () => document.querySelectorAll(".thumbnail img:not([src])").forEach(load));
setInterval(loadAll, EVERY_MS);
loadAll();
