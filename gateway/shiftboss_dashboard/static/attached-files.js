// Attaches the files that are pasted, dropped or picked to a form that has the field `attachedFiles`.
//
// A file is uploaded at once, and the field holds the server's records as JSON. So a draft keeps them.

import { call } from "./api.js";

const PIECE_BYTES = 2 * 1024 * 1024;
const MOST_FILES = 20;

const uploading = new WeakMap(); // For each form, its files that are on their way.
const thumbnails = new Map(); // By the file's id.

const fieldOf = (form) => form?.elements.namedItem("attachedFiles");
const filesOf = (form) => JSON.parse(fieldOf(form).value);
const pendingOf = (form) => [...(uploading.get(form) ?? [])];
const forms = () => [...document.forms].filter(fieldOf);
const element = (name, properties) => Object.assign(document.createElement(name), properties);

/** Waits for a form's uploads, and returns whether all succeeded. */
export async function uploadsDone(form) {
  for (let pending; (pending = pendingOf(form)).length; ) {
    if ((await Promise.all(pending.map(({ done }) => done))).includes(false)) return false;
  }
  return true;
}

function base64Of(blob, name) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(new Error(`${name} cannot be read. If it is a folder, attach its files.`));
    reader.readAsDataURL(blob);
  });
}

async function upload(file) {
  let [stored, offset] = [{}, 0];
  do {
    const content = await base64Of(file.slice(offset, offset + PIECE_BYTES), file.name);
    const piece = { id: stored.id, name: file.name.toWellFormed(), sizeBytes: file.size, offset, content };
    stored = await call("/v1/files:upload", "POST", piece);
  } while ((offset += PIECE_BYTES) < file.size);
  if (file.type.startsWith("image/")) thumbnails.set(stored.id, await createImageBitmap(file, { resizeHeight: 56 }).catch(() => null));
  return stored;
}

function setFiles(form, files) {
  fieldOf(form).value = JSON.stringify(files);
  fieldOf(form).dispatchEvent(new Event("input", { bubbles: true }));
}

function complain(form, message) {
  const problem = form.querySelector(".problem");
  problem.append(problem.textContent && "\n", message);
}

function attach(form, files) {
  form.querySelector(".problem").replaceChildren();
  if (filesOf(form).length + pendingOf(form).length + files.length > MOST_FILES) {
    return complain(form, `A prompt or a message takes at most ${MOST_FILES} files. Put them in an archive.`);
  }
  if (!uploading.has(form)) uploading.set(form, new Set());
  for (const file of files) {
    // One after another, so that they keep their order: a prompt may speak of "the first".
    const before = pendingOf(form).at(-1)?.done;
    const entry = { name: file.name };
    uploading.get(form).add(entry);
    entry.done = (async () => {
      try {
        await before;
        const stored = await upload(file);
        setFiles(form, [...filesOf(form), stored]);
        return true;
      } catch (refusal) {
        complain(form, refusal.message);
        return false;
      } finally {
        uploading.get(form).delete(entry);
        draw(form);
      }
    })();
  }
  draw(form);
}

function chip(form, { id, name }) {
  const item = element("li", { ariaBusy: id ? null : "true" });
  const picture = thumbnails.get(id);
  if (picture) item.appendChild(element("canvas", { width: picture.width, height: picture.height })).getContext("2d").drawImage(picture, 0, 0);
  item.append(element("bdi", { textContent: id ? name : `Uploading ${name}…` }));
  const remove = () => {
    setFiles(form, filesOf(form).filter((file) => file.id !== id));
    draw(form);
    form.querySelector("textarea").focus();
  };
  if (id) item.append(element("button", { type: "button", className: "small", textContent: "×", ariaLabel: `Remove ${name}`, onclick: remove }));
  return item;
}

function draw(form) {
  const list = form.querySelector(".attached");
  const files = [...filesOf(form), ...pendingOf(form)];
  const shown = JSON.stringify(files);
  if (list.dataset.shown === shown) return; // Redrawing would take the focus from a button.
  list.dataset.shown = shown;
  list.replaceChildren(...files.map((file) => chip(form, file)));
}

/** A drop anywhere on the page counts, since the browser would otherwise leave the page for the file. */
const dropTarget = ({ dataTransfer }) => dataTransfer?.types.includes("Files") && forms().find((form) => form.checkVisibility());

document.addEventListener("dragover", (event) => dropTarget(event) && event.preventDefault());
document.addEventListener("drop", (event) => {
  const form = dropTarget(event);
  if (!form) return;
  event.preventDefault();
  attach(form, [...event.dataTransfer.files]);
  form.querySelector("textarea").focus();
});
document.addEventListener("paste", (event) => {
  const { files, types } = event.clipboardData;
  // Text that is copied from a spreadsheet or a word processor comes with a picture of itself.
  const isText = types.includes("text/plain") && types.includes("text/html");
  if (!fieldOf(event.target.form) || !files.length || isText) return;
  event.preventDefault();
  attach(event.target.form, [...files]);
});
document.addEventListener("click", ({ target }) => target.closest("[data-picks-files]")?.form.querySelector("[type=file]").click());
document.addEventListener("change", ({ target }) => {
  if (target.type !== "file" || !fieldOf(target.form)) return;
  attach(target.form, [...target.files]);
  target.value = ""; // Or picking the same file again would be no change.
});
for (const name of ["drawn", "acted"]) document.addEventListener(name, () => forms().forEach(draw));
