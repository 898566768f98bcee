// The results of `tune` and `accept` that the ledger keeps.

import { get, paced, post } from "./api.js";
import { chosen, chosenPage, pager } from "./choices.js";
import { fill, h } from "./dom.js";
import { count, moment } from "./format.js";
import { openForm } from "./forms.js";
import { card, empty, table } from "./parts.js";

const SVG = "http://www.w3.org/2000/svg";
const NAMES = { tune: "Tuning", accept: "Acceptance" };
const SHOWN_FOR_DEVICE = 5;

function resultTable(results) {
  const where = ({ hosts, gpu_count: gpus }) =>
    [hosts.length > 2 ? count(hosts.length, "host") : hosts.join(", "), gpus > 0 && count(gpus, "GPU")].filter(Boolean).join(", ");
  const answer = (result) => [
    h(`a.name.${result.tone}`, { href: `#/tests?id=${result.id}` }, result.answer),
    h("small.soft", [NAMES[result.command], where(result)].filter(Boolean).join(" · ")),
  ];
  const columns = [
    ["When", (result) => moment(result.time_s, "year day time"), "when"],
    ["Result", answer, "wraps"],
    ["From", (result) => result.source, "soft wraps noted wide-only"],
  ];
  return h(".records", table("Test results", columns, results));
}

/** For a GPU's page. It stays hidden while the GPU has none. */
export function resultsCard() {
  const [element, pace] = [h("div"), paced()];
  const refresh = (id) =>
    pace(id, 30, async () => {
      const { results } = await get("ui/results", { id });
      fill(element, results.length > 0 && card("Tests", "Newest first", resultTable(results.slice(0, SHOWN_FOR_DEVICE))));
    });
  return { element, refresh };
}

export function resultsView() {
  if (chosen("id")) return sheetView(chosen("id"));
  const heading = h("header.heading", h("h1", "Tests"), h("p.soft", "What each sweep of caps and each acceptance test found."));
  const body = h(".card");

  async function refresh() {
    const found = await get("ui/results", { page: chosenPage() });
    const none = empty(
      "No test is kept yet",
      "`thermoledger tune` finds the coolest cap that costs little speed, and `thermoledger accept` judges a node’s cooling.",
      "Give either one this ledger’s `--state-dir` or `--store`, and its result appears here.",
    );
    fill(body, found.matched ? resultTable(found.results) : none, pager(found.page, found.size, found.matched));
  }
  return { title: "Tests", element: h("div", heading, body), refresh };
}

function sheetView(id) {
  const [controls, holder] = [h(".toolbar", h("a.button", { href: "#/tests" }, "All tests")), h("div")];
  const view = { title: "Tests", element: h("div", controls, holder), refresh };
  let isShown = false;

  async function remove(_, token) {
    await post(`ui/results/${encodeURIComponent(id)}/remove`, {}, token);
    location.hash = "#/tests";
    return "The result was removed.";
  }

  async function refresh() {
    if (isShown) return;
    const { title, tree } = await get("ui/result", { id });
    isShown = true;
    if (!tree) return fill(holder, h(".card", empty("The ledger keeps no such result")));
    view.title = title;
    const ask = () => openForm("Remove this result", "The ledger forgets it. Baselines and readings stay.", [], "Remove", remove);
    controls.append(h("button", { onclick: ask }, "Remove…"));
    // A sheet has styles of its own, which a shadow root keeps apart from the dashboard's.
    const styles = ["base", "sheet"].map((name) => h("link", { rel: "stylesheet", href: `assets/${name}.css` }));
    holder.attachShadow({ mode: "open" }).append(...styles, build(tree));
  }
  return view;
}

function build([tag, attributes, ...children], isDrawing = false) {
  isDrawing ||= tag === "svg";
  const element = isDrawing ? document.createElementNS(SVG, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children) element.append(Array.isArray(child) ? build(child, isDrawing) : child);
  return element;
}
