// The log-in's token. It is in localStorage, which only this scheme, host and port can read or
// write. A cookie would go to every port of the host, and so to any server that a task starts.

export const TOKEN_KEY = "token";

export function storedToken() {
  try {
    return localStorage.getItem(TOKEN_KEY) ?? "";
  } catch {
    return ""; // Storage is turned off, which the log-in page explains.
  }
}

export const storeToken = (token) => localStorage.setItem(TOKEN_KEY, token);

/** Leaves an empty token, which tells the log-in page to finish logging out: see drafts.js. */
export const forgetToken = () => storeToken("");

export function authorization(token = storedToken()) {
  return token ? { authorization: `Bearer ${token}` } : {};
}
