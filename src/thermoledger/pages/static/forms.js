// A dialog that makes one change, and the fields that it is built from.

import { Refusal, get, hasToken, isReadOnly, noteChange, setToken } from "./api.js";
import { fill, h } from "./dom.js";
import { number, shortener } from "./format.js";
import { sentence } from "./parts.js";

const TOAST_MS = 8000;
const MOST_OFFERED = 100;
let toastTimer;

function toast(text) {
  const element = document.getElementById("toast");
  fill(element, text);
  element.hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.hidden = true), TOAST_MS);
}

const optionsOf = (options, current) => options.map(([value, text]) => h("option", { value, selected: value === current }, text));

export const field = (label, control) => h("label.field", h("span", label), control);
export const select = (name, options, current) => h("select", { name, required: true }, optionsOf(options, current));
export const noteField = () => field("Note", h("input", { name: "note", maxlength: 500 }));
export const tokenInput = (required) =>
  h("input", { name: "token", type: "password", autocomplete: "off", pattern: "[ -~]+", required });

/** A choice among the fleet's GPUs. `offer(rows)` gives the options; a long list gets a search. */
export function picker(label, name, order, offer) {
  const choice = select(name, [["", "Loading…"]]);
  const search = h("input", { type: "search", maxlength: 200, placeholder: "Host or GPU", oninput: load });
  const [searchField, note] = [field("Search", search), h("small.soft")];
  searchField.hidden = true;
  async function load() {
    const q = search.value;
    try {
      const { rows, matched } = await get("ui/attention", { q, order, size: MOST_OFFERED });
      if (q !== search.value) return;
      const gpus = rows.filter((row) => row.kind === "gpu");
      const short = shortener(gpus.map((row) => row.host));
      const options = offer(gpus.map((row) => ({ ...row, label: short(row.host, row.label) })));
      const prompt = options.length === 1 ? [] : [["", options.length ? "Choose…" : "No GPU matches"]];
      choice.replaceChildren(...optionsOf([...prompt, ...options]));
      searchField.hidden &&= matched <= rows.length;
      fill(note, matched > rows.length && `The first ${rows.length} of ${number(matched)}. Search for the others.`);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      fill(note, sentence(error.message));
    }
  }
  load();
  return [searchField, field(label, choice), note];
}

/** `send(values, token)` makes the change, and returns a sentence on what was done. */
export function openForm(title, intro, fields, verb, send, onRefusal = () => {}) {
  const problem = h("p.problem", { role: "alert" });
  const token = h(".unlock", { hidden: !isReadOnly() },
    h("p.soft", "You are signed in to read only."), field("Token that may make changes", tokenInput(false)));
  const submit = h("button.primary", verb);
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const form = h("form", { onsubmit }, h("h2", title), h("p.soft", intro), fields, token, problem, h("footer", cancel, submit));
  const dialog = document.body.appendChild(h("dialog", { "aria-label": title }, form));
  dialog.addEventListener("close", () => dialog.remove());
  dialog.showModal();

  async function onsubmit(event) {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(form));
    const typed = values.token.trim() || undefined;
    submit.disabled = true;
    try {
      toast(await send(values, typed));
      if (typed) setToken(typed);
      dialog.close();
      noteChange();
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      fill(problem, sentence(error.message));
      if (error.status === 401 || (error.status === 403 && hasToken())) token.hidden = false;
      onRefusal(error);
    } finally {
      submit.disabled = false;
    }
  }
}

// A dialog belongs to the view that opened it.
for (const leaving of ["hashchange", "pagehide"]) {
  addEventListener(leaving, () => document.querySelector("dialog")?.remove());
}
