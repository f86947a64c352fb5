// Forms that need a passkey. `data-passkey` names the action, and `data-then` the next page.

import { showRefusal } from "./actions.js";
import { address, call } from "./api.js";
import { discardDraft } from "./drafts.js";
import { toast } from "./toasts.js";

const { origin } = location;

// Base64url is converted here, since browsers have had WebAuthn's JSON methods only since 2025.
const decoded = (text) => Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));
const encoded = (bytes) =>
  btoa(String.fromCharCode(...new Uint8Array(bytes))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");

/** Hands a challenge to the browser's `create` or `get`, and returns the answer as JSON. */
async function answer(ceremony, { optionsJson }) {
  const publicKey = JSON.parse(optionsJson, (key, value) => {
    if (key === "challenge") return decoded(value);
    const hasBinaryId = key === "user" || value?.type === "public-key";
    return hasBinaryId && value.id ? { ...value, id: decoded(value.id) } : value;
  });
  const { id, type, response } = await navigator.credentials[ceremony]({ publicKey });
  const parts = ["clientDataJSON", "attestationObject", "authenticatorData", "signature"].filter((part) => response[part]);
  const fields = Object.fromEntries(parts.map((part) => [part, encoded(response[part])]));
  return JSON.stringify({ id, rawId: id, type, response: fields });
}

async function assertionFor(change) {
  return answer("get", await call("/v1/passkeyChallenges", "POST", { origin, ...change }));
}

const acts = {
  async enrol(form) {
    const grant = new URLSearchParams(location.hash.slice(1)).get("grant") ?? "";
    const credential = await answer("create", await call("/v1/passkeys:begin", "POST", { origin, grant }));
    await call("/v1/passkeys", "POST", { title: form.elements.title.value, credential, grant });
    toast("Enrolled");
  },

  async vouch(form) {
    const goal = form.elements.origin?.value ?? origin;
    const assertion = await assertionFor({ grantOrigin: goal });
    const grant = await call("/v1/passkeyGrants", "POST", { origin: goal, assertion });
    const { code } = await call("/v1/loginCodes", "POST", {});
    const link = form.querySelector(".grant a");
    link.href = link.textContent = `${goal}${address("/login", { code, next: "/passkeys/new" })}#grant=${grant.code}`;
    link.parentElement.hidden = false;
  },

  async remove({ dataset: { id } }) {
    await call(`/v1/passkeys/${id}:delete`, "POST", { assertion: await assertionFor({ deletePasskey: id }) });
    toast("Removed");
  },

  async rule({ dataset: { workspace, rule, text, previousText, draftOf } }) {
    const space = `/v1/workspaces/${workspace}`;
    const challenge = await call(`${space}/ruleChallenges`, "POST", { origin, rule, text, remove: !text });
    if (challenge.text !== text || challenge.previousText !== previousText) {
      throw new Error("The rule has changed since this page was drawn. Reload it, and read it again.");
    }
    const assertion = await answer("get", challenge);
    if (!rule) await call(`${space}/rules`, "POST", { text, assertion });
    else if (text) await call(`${space}/rules/${rule}`, "PATCH", { text, assertion });
    else await call(`${space}/rules/${rule}:delete`, "POST", { assertion });
    // Submitting a form turns its line breaks into CRLF.
    discardDraft(draftOf, new URLSearchParams(location.search).get("text")?.replaceAll("\r\n", "\n"));
  },
};

const BROWSERS_REFUSALS = {
  NotAllowedError: "No passkey answered, and nothing changed. Try again, with a device or a key that can check your PIN, face or finger.",
  InvalidStateError: "That device or key has a passkey for this address already. Use another.",
  SecurityError: "The browser does not allow passkeys here. They need localhost, or a name with a trusted certificate.",
};

async function submit(form) {
  const { passkey: act, confirm: question, then } = form.dataset;
  if (form.ariaBusy || (question && !confirm(question))) return;
  form.querySelector(".problem")?.replaceChildren();
  form.ariaBusy = "true";
  try {
    if (!navigator.credentials) throw new DOMException("", "SecurityError");
    await acts[act](form);
    if (then) location.replace(then);
    else if (then === "") location.reload();
  } catch (error) {
    showRefusal(form, BROWSERS_REFUSALS[error.name] ?? error.message);
  } finally {
    form.ariaBusy = null;
  }
}

function checkAddress() {
  for (const notice of document.querySelectorAll("[data-origins]")) {
    notice.hidden = notice.dataset.origins.split(" ").includes(origin);
    for (const link of notice.querySelectorAll("a")) link.href = link.origin + location.pathname + location.search;
  }
}

document.addEventListener("submit", (event) => {
  if (!event.target.dataset.passkey) return;
  event.preventDefault();
  submit(event.target);
});
document.addEventListener("drawn", checkAddress);
checkAddress();
