// Small pieces that the views and the reports share.

import { h } from "./dom.js";
import { capitalised, words } from "./format.js";

const LEVEL_WORDS = {
  critical: "Critical",
  attention: "Needs attention",
  unknown: "Unknown",
  warm: "Warm",
  ok: "OK",
};

/** Each level has a shape of its own, so that colour is never the only sign. */
export function mark(level) {
  return h(`span.mark.${level}`, { role: "img", "aria-label": LEVEL_WORDS[level], title: LEVEL_WORDS[level] });
}

export function badges(row) {
  const kinds = row.kinds.filter((kind, place) => place === 0 || kind !== "maintenance_due");
  const found = kinds.map((kind) => h("span.badge.attention", words(kind)));
  return row.level === "attention" ? found : [h(`span.badge.${row.level}`, LEVEL_WORDS[row.level]), ...found];
}

/** The verdict's sentence, unless the findings that follow it say the same. */
export const verdictLine = (row) =>
  row.level !== "attention" && h("p.verdict", h(`span.badge.${row.level}`, LEVEL_WORDS[row.level]), row.reason);

export function card(title, note, ...content) {
  const head = h("header", h("h2", title), note && h("p.soft", note));
  return h("section.card", head, content);
}

export function figure(label, value, note) {
  return h(".figure", h("dt", label), h("dd", h("b", value), note && h("small", note)));
}

/** Text in which `backticks` mark a command. */
export function prose(text) {
  return text.split("`").map((part, place) => (place % 2 ? h("code", part) : part));
}

export function empty(title, ...advice) {
  return h(".empty", h("h3", title), advice.map((line) => h("p.soft", prose(line))));
}

/** Each column is [heading, cell(row), class]. */
export function table(label, columns, rows) {
  const cells = (tag, content) => columns.map((c) => h(tag, { class: c[2] }, content(c)));
  const head = h("thead", h("tr", cells("th", ([heading]) => heading)));
  const body = h("tbody", rows.map((row) => h("tr", cells("td", ([, cell]) => cell(row)))));
  return h(".scroll", { tabindex: 0, role: "region", "aria-label": label }, h("table", head, body));
}

export function meter(share, kind = "") {
  const width = `${Math.min(100, Math.max(share ? 1 : 0, 100 * share)).toFixed(1)}%`;
  return h("span.meter", { "aria-hidden": "true" }, h("i", { class: kind, style: { width } }));
}

export function sentence(text) {
  const trimmed = text.trim();
  return capitalised(trimmed) + (/[.?]$/.test(trimmed) ? "" : ".");
}
