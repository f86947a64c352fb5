// The page that compares attempts.

import { address } from "./api.js";
import "./diff-cursor.js";

document.getElementById("pair")?.addEventListener("submit", (event) => {
  event.preventDefault();
  const { id, against } = Object.fromEntries(new FormData(event.target));
  location.assign(address(`/tasks/${id}/compare`, { against }));
});
