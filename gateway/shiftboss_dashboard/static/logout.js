// The Log out button.

import { send } from "./api.js";
import { toast } from "./toasts.js";
import { authorization, forgetToken, storedToken, storeToken } from "./token.js";

const button = document.getElementById("logout");

button.disabled = false; // Before this script ran, a click would have been lost.
button.addEventListener("click", async () => {
  const token = storedToken();
  // Forget the token first: revoking it ends this page's stream, and the page then reloads at once.
  forgetToken();
  try {
    await send("/logout", { method: "POST", headers: authorization(token), keepalive: true });
    location.assign("/login");
  } catch (refusal) {
    storeToken(token); // It was not revoked, so let the person try again.
    toast(refusal.message, { failure: true });
  }
});
