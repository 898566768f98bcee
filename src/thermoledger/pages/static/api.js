// Talking to the server. Addresses are relative, so that a proxy may serve it under any path.

const TIMEOUT_MS = 15000;
const TOKEN_KEY = "thermoledger-token";

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status; // 0 if there was no answer
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;
export const setToken = (token) => sessionStorage.setItem(TOKEN_KEY, token);

export function signOut() {
  sessionStorage.removeItem(TOKEN_KEY);
  location.reload(); // so that nothing it read stays in the page
}

let access = { token: null, may_change: true };
export const isReadOnly = () => !access.may_change;

/** Asks once for each token. A server that answers without one lets anyone make changes. */
export async function checkAccess() {
  const token = sessionStorage.getItem(TOKEN_KEY);
  if (token !== access.token) access = { token, ...(await get("ui/access")) };
}

export function get(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([key, value]) => [value].flat().map((v) => [key, v]));
  const search = new URLSearchParams(pairs.filter(([, value]) => value != null && value !== ""));
  return ask(`api/${path}?${search}`, {});
}

/** `token` stands in for the stored one. */
export function post(path, body, token) {
  const headers = { "Content-Type": "application/json" };
  return ask(`api/${path}`, { method: "POST", body: JSON.stringify(body), headers }, token);
}

async function ask(url, options, token = sessionStorage.getItem(TOKEN_KEY)) {
  const headers = { ...options.headers };
  if (token) headers.Authorization = `Bearer ${token}`;
  let response, body;
  try {
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    response = await fetch(url, { ...options, headers, signal, cache: "no-store" });
    body = await response.json();
  } catch {
    throw new Refusal(response?.ok === false ? response.status : 0, "the server does not answer");
  }
  if (response.ok) return body;
  throw new Refusal(response.status, refusalWords(response.status, body.detail, token));
}

function refusalWords(status, detail, token) {
  if (status === 401) return token ? "the server refused that token" : "the server needs its token";
  if (Array.isArray(detail)) return `the address has a value for “${detail[0].loc.at(-1)}” that the server cannot use`;
  return detail ?? `the server answered ${status}`;
}

/** Ask the frame to bring the view up to date at once. */
export const refreshNow = () => document.dispatchEvent(new Event("refresh"));

let changes = 0;

/** After the reader has changed something, nothing that was fetched is recent enough. */
export function noteChange() {
  changes++;
  refreshNow();
}

/** A runner that skips its work while the key is the same and the last run is recent. */
export function paced() {
  let lastKey, dueMs;
  return async (subject, pauseS, work) => {
    const key = `${changes} ${subject}`;
    if (key === lastKey && performance.now() < dueMs) return;
    await work();
    [lastKey, dueMs] = [key, performance.now() + 1000 * pauseS];
  };
}
