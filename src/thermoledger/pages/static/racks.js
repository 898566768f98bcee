// GPUs where they stand: up each rack, or along each coolant loop.

import { get } from "./api.js";
import { choose, chosen, chosenOf, chosenPage, deviceAddress, pager, searchBox, segments } from "./choices.js";
import { fill, h } from "./dom.js";
import { amount, celsius, number, signed } from "./format.js";
import { scaleKey, shade } from "./heat.js";
import { empty, mark, prose } from "./parts.js";
import { windowWords } from "./story.js";

const ALONG = [["rack", "Racks"], ["loop", "Loops"]];
const COLOURINGS = [["debt_minutes", "Debt"], ["wear_hours", "Wear"], ["offset_k", "Against peers"], ["now_c", "Now"]];
const offset = (value) => signed(Math.round(value), number(value));

function scaleOf(colouring, state) {
  const hours = state.window_s / 3600;
  const scaled = (shares, whole) => shares.map((share) => Number((share * whole).toPrecision(2)));
  return {
    debt_minutes: { title: `Minutes above threshold, ${windowWords(state)}`, edges: scaled([0, 15, 60, 120, 240, 480], hours / 24), unit: "min" },
    wear_hours: { title: `Wear as hours at 75 °C, ${windowWords(state)}`, edges: scaled([3, 6, 9, 12, 18, 24], hours / 24), unit: "h" },
    offset_k: { title: "Kelvin above peers at matched power", edges: [-8, -4, -1.5, 1.5, 4, 8], ramp: "split", text: offset, unit: "K" },
    now_c: { title: "Temperature now, °C", edges: [45, 55, 65, 75, 80, 85], text: number, unit: "°C" },
  }[colouring];
}

export function racksView() {
  const [choices, body] = [h(".controls"), h("div")];
  const search = searchBox("Search racks and hosts");
  const heading = h("header.heading", h("h1", "Racks and loops"), h("p.soft", "Heat that follows position points at airflow or coolant, not at a GPU."));

  async function refresh(state) {
    const [along, colouring] = [chosenOf("along", ALONG), chosenOf("colour", COLOURINGS)];
    const [found, { gradients }] = await Promise.all([
      get("ui/places", { along, q: chosen("q"), page: chosenPage() }),
      get("v1/diagnosis"),
    ]);
    const scale = scaleOf(colouring, state);
    search.hidden = found.matched <= found.size && !chosen("q") && !search.matches(":focus");
    fill(
      choices,
      (found.has_loops || along === "loop") && segments("Arrange by", ALONG, along, (value) => choose({ along: value })),
      segments("Colour by", COLOURINGS, colouring, (colour) => choose({ colour, page: found.page || null })),
    );
    const cell = (device) => deviceCell(device, device[colouring], scale);
    const slope = (name) => gradients.find((each) => each.along === along && each.name === name)?.k_per_step;
    const isPast = found.groups.some((group) => group.shelves.some((shelf) => shelf.devices.some((device) => device.whole_history)));
    const hint = "Some GPUs have no position. Give `rack` and `height` in a topology file, or as labels on their exporter.";
    fill(
      body,
      found.groups.length
        ? scaleKey(scale.title, scale.edges, scale.ramp, h("span.none", mark("attention"), "needs attention"))
        : h(".card", empty("Nothing to draw", chosen("q") ? "Clear the search." : "No GPU has a `loop` in the topology file.")),
      h(`.places.by-${along}`, found.groups.map((group) => groupCard(group, along, cell, slope(group.name)))),
      found.groups.some((group) => group.name == null) && h("p.readout", prose(hint)),
      isPast && h("p.readout", `A GPU with no readings in the ${windowWords(state)} is shown by its whole history.`),
      pager(found.page, found.size, found.matched),
    );
  }
  return { title: "Racks", element: h("div", heading, h(".toolbar", choices, search), body), refresh };
}

function deviceCell(device, value, scale) {
  const text = value == null ? "–" : (scale.text ?? ((v) => number(v, v > 0 && v < 10 ? 1 : 0)))(value);
  const label = `${device.label}: ${celsius(device.now_c)} now, ${amount(device.debt_minutes, "min")} above threshold`;
  return h(
    `a.gpu.${shade(value, scale.edges, scale.ramp)}`,
    { href: deviceAddress(device.id), title: label, "aria-label": `${label}; shown: ${text}` },
    ["critical", "attention"].includes(device.level) && mark(device.level),
    h("small", device.index),
    h("span", text, value != null && h("small.unit", scale.unit)),
  );
}

function groupCard({ name, shelves }, along, cell, slopeK) {
  const direction = along === "rack" ? "for each unit of height" : "for each step with the flow";
  const note = slopeK == null ? null : `${signed(slopeK, number(slopeK, 2, "K"))} ${direction}`;
  const rows = shelves.map((shelf) =>
    h(".shelf",
      h(".shelf-name", h("span", { title: shelf.host }, shelf.host ?? "No host"),
        shelf.step != null && h("small", `${along === "rack" ? "height" : "step"} ${shelf.step}`)),
      h(".gpus", shelf.devices.map(cell))),
  );
  const title = name == null ? "No position" : `${along === "rack" ? "Rack" : "Loop"} ${name}`;
  const end = (text) => along === "loop" && h("span.flow", text);
  return h("section.card", h("header", h("h2", title), note && h("p.soft", note)), h(".shelves", end("Supply"), rows, end("Return")));
}
