// Shows a service's message. It names commands in backquotes, and most have a page that does the same.

const capitalized = (word) => word[0].toUpperCase() + word.slice(1);
const PAGES = [
  [/^(?:show|logs|messages) (\d+)$/, (id) => [`the page of task ${id}`, `/tasks/${id}`]],
  [/^(?:diff|review) (\d+)$/, (id) => [`the diff of task ${id}`, `/tasks/${id}/diff`]],
  [/^(retry|resume|cancel|archive|unarchive|approve|deny|merge) (\d+)$/, (verb, id) => [`${capitalized(verb)} on task ${id}`, `/tasks/${id}`]],
  [/^(?:ps|ps --all)$/, () => ["the list of tasks", "/tasks"]],
  [/^(?:merges|machines)$/, () => ["the overview", "/"]],
  [/^review$/, () => ["the Review page", "/review"]],
  [/^compare (\d+)$/, (id) => [`the attempts of task ${id}`, `/tasks/${id}/compare`]],
  [/^board$/, () => ["the board", "/board"]],
  [/^desktop (?:ls|rm|start \S+)$/, () => ["the Desktops page", "/desktops"]],
  [/^(?:token list|rule list.*|workspace set|project show|settings)$/, () => ["the Settings page", "/settings"]],
];

function quoted(text) {
  const [, command] = text.split(/^shiftboss /);
  for (const [pattern, describe] of command ? PAGES : []) {
    const match = pattern.exec(command);
    if (!match) continue;
    const [textContent, href] = describe(...match.slice(1));
    return Object.assign(document.createElement("a"), { textContent, href });
  }
  return Object.assign(document.createElement("code"), { textContent: text });
}

/** Returns the message as a fragment of a page. */
export function rendered(message) {
  const fragment = document.createDocumentFragment();
  // Every second piece was between backquotes.
  fragment.append(...message.split(/`([^`]+)`/).map((piece, at) => (at % 2 ? quoted(piece) : piece)));
  return fragment;
}
