// The reader's choices. They live in the address, so that a view can be shared and reloaded.

import { refreshNow } from "./api.js";
import { h } from "./dom.js";
import { number } from "./format.js";

// An address may hold anything, and the server takes no more than these.
const LONGEST_CHOICE = 200;
const LAST_PAGE = 1e6;

export const deviceAddress = (id) => `#/device?${new URLSearchParams({ id })}`;
export const deviceLink = (id, label) => h("a.name", { href: deviceAddress(id) }, label);

export function chosen(name, fallback = "") {
  return new URLSearchParams(location.hash.replace(/^[^?]*/, "")).get(name)?.slice(0, LONGEST_CHOICE) ?? fallback;
}

/** One of these options' values; the first, unless the address names another. */
export function chosenOf(name, options, fallback = options[0][0]) {
  return options.find(([value]) => String(value) === chosen(name))?.[0] ?? fallback;
}

export const chosenPage = (name = "page") => Math.min(LAST_PAGE, Math.max(0, Number.parseInt(chosen(name)) || 0));

/** For a list that is paged here and not by the server. A page past the end is the last one. */
export function pageOf(items, size) {
  const page = Math.min(chosenPage(), Math.max(0, Math.ceil(items.length / size) - 1));
  return [page, items.slice(page * size, (page + 1) * size)];
}

export function choose(changes) {
  const path = location.hash.split("?")[0] || "#/";
  const query = new URLSearchParams(location.hash.replace(/^[^?]*/, ""));
  for (const [name, value] of Object.entries({ page: null, ...changes })) {
    if (value == null || value === "") query.delete(name);
    else query.set(name, value);
  }
  history.replaceState(null, "", query.size ? `${path}?${query}` : path);
  refreshNow();
}

/** Buttons of which one is pressed. Each option is [value, ...content]. */
export function segments(label, options, current, pick) {
  const buttons = options.map(([value, ...content]) =>
    h("button", { "aria-pressed": String(value === current), onclick: () => pick(value) }, content),
  );
  return h(".segments", { role: "group", "aria-label": label }, buttons);
}

export function searchBox(placeholder) {
  const oninput = (event) => choose({ q: event.target.value });
  const value = chosen("q");
  return h("input.search", { type: "search", "aria-label": "Search", maxlength: 200, placeholder, value, oninput });
}

export function selectBox(label, name, options) {
  const current = chosenOf(name, options);
  return h(
    "select",
    { "aria-label": label, onchange: (event) => choose({ [name]: event.target.value }) },
    options.map(([value, text]) => h("option", { value, selected: value === current }, text)),
  );
}

export function pager(page, size, total, name = "page", label = "Pages") {
  if (total <= size) return null;
  const last = Math.min(total, (page + 1) * size);
  const turn = (text, to, disabled) =>
    h("button", { disabled, onclick: () => choose({ page: chosenPage() || null, [name]: to || null }) }, text);
  return h(
    "nav.pager",
    { "aria-label": label },
    h("span.soft", `${number(page * size + 1)}–${number(last)} of ${number(total)}`),
    turn("Previous", page - 1, page === 0),
    turn("Next", page + 1, last === total),
  );
}
