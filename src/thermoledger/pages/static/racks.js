// GPUs where they stand: up each rack, or along each coolant loop.

import { get } from "./api.js";
import { choose, chosen, chosenOf, chosenPage, deviceAddress, pager, searchBox, segments } from "./choices.js";
import { fill, h } from "./dom.js";
import { ago, celsius, kelvin, minutes, number, shortener, signed, words } from "./format.js";
import { scaleKey, shade } from "./heat.js";
import { empty, mark, prose } from "./parts.js";
import { windowWords } from "./story.js";

const ALONG = [["rack", "Racks"], ["loop", "Loops"]];
const MARKS = [["critical", "critical now"], ["attention", "needs attention"], ["unknown", "unknown"]];
const COLOURINGS = [["debt_minutes", "Debt"], ["wear_hours", "Wear"], ["offset_k", "Against peers"], ["now_c", "Now"]];
// A longer name goes above its GPUs, and not beside them.
const LONGEST_SIDE_NAME = 12;
const offset = (value) => signed(Math.round(value), number(value));

function scaleOf(colouring, state) {
  const hours = state.window_s / 3600;
  const scaled = (shares, whole) => shares.map((share) => Number((share * whole).toPrecision(2)));
  return {
    debt_minutes: { title: `Minutes above threshold, ${windowWords(state)}`, edges: scaled([0, 15, 60, 120, 240, 480], hours / 24), unit: "min" },
    wear_hours: { title: `Wear as hours at 75 °C, ${windowWords(state)}`, edges: scaled([3, 6, 9, 12, 18, 24], hours / 24), unit: "h" },
    offset_k: { title: "Kelvin above peers in all hosts, at matched power", edges: [-8, -4, -1.5, 1.5, 4, 8], ramp: "split", text: offset, unit: "K" },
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
    const shelves = found.groups.flatMap((group) => group.shelves);
    const short = shortener(shelves.map((shelf) => shelf.host));
    // With nothing live at all, the racks show stored history, and no GPU has just gone silent.
    const isLost = (device) => device.now_c == null && (device.source_lost || state.reporting);
    const valueOf = (device) => (isLost(device) ? null : colouring === "offset_k" ? device.offsets?.fleet_k : device[colouring]);
    const cell = (device) => deviceCell(device, valueOf(device), scale, isLost(device) && lostWords(device, state));
    const shelfOf = (shelf) =>
      h(".shelf", { "data-long-name": short(shelf.host)?.length > LONGEST_SIDE_NAME, "data-passed-over": !shelf.devices.some((device) => device.found) },
        h(".shelf-name", h("span", { title: shelf.host }, short(shelf.host) ?? "No host"),
          shelf.step != null && h("small", `${along === "rack" ? "height" : "step"} ${shelf.step}`)),
        h(".gpus", shelf.devices.map(cell)),
        shelfNote(shelf, isLost, state));
    const slope = (name) => gradients.find((each) => each.along === along && each.name === name)?.k_per_step;
    const isPast = shelves.some((shelf) => shelf.devices.some((device) => device.whole_history && !isLost(device)));
    const hint = "Some GPUs have no position. Give `rack` and `height` in a topology file, or as labels on their exporter.";
    fill(
      body,
      !state.reporting && h("p.readout", "No GPU is reporting now. This is stored history."),
      found.groups.length
        ? scaleKey(scale.title, scale.edges, scale.ramp, MARKS.map(([level, text]) => h("span.none", mark(level), text)))
        : h(".card", empty("Nothing to draw", chosen("q") ? "Clear the search." : "No GPU has a `loop` in the topology file.")),
      h(`.places.by-${along}`, found.groups.map((group) => groupCard(group, along, shelfOf, slope(group.name)))),
      found.groups.some((group) => group.name == null) && h("p.readout", prose(hint)),
      isPast && h("p.readout", `A GPU with no readings in the ${windowWords(state)} is shown by its whole history.`),
      pager(found.page, found.size, found.matched),
    );
  }
  return { title: "Racks", element: h("div", heading, h(".toolbar", choices, search), body), refresh };
}

const lostWords = ({ last_seen_s: lastS }, state) => (lastS == null ? "never read" : `last read ${ago(state.at_s - lastS)}`);

/** What concerns a whole host is said in words, since the chosen colours may not show it. */
function shelfNote({ devices, own }, isLost, state) {
  if (own?.level === "critical") return h("p.shelf-note", h("a", { href: deviceAddress(own.id) }, "The host’s own sensors are critical"));
  if (devices.every(isLost)) return h("p.shelf-note", `Not reporting: ${lostWords(devices[0], state)}`);
  const shared = devices[0].kinds.filter((kind) => kind !== "maintenance_due" && devices.every((device) => device.kinds.includes(kind)));
  const hostK = devices[0].offsets?.host_k;
  const text = (kind) => (kind === "hot_peer" && hostK > 0 ? `${words(kind)}: ${kelvin(hostK, 0)} against other hosts` : words(kind));
  return shared.length > 0 && h("p.shelf-note", shared.map(text).join(" · "));
}

function deviceCell(device, value, scale, lost) {
  const text = value == null ? "–" : (scale.text ?? ((v) => number(v, v > 0 && v < 10 ? 1 : 0)))(value);
  const now = lost ? `not reporting, ${lost}` : `${celsius(device.now_c)} now`;
  const label = [`${device.label}: ${now}`, `${minutes(device.debt_minutes)} above threshold`, ...device.kinds.map(words)].join(", ");
  return h(
    `a.gpu.${shade(value, scale.edges, scale.ramp)}`,
    { href: deviceAddress(device.id), title: label, "aria-label": `${label}; shown: ${text}` },
    ["critical", "attention", "unknown"].includes(device.level) && mark(device.level),
    h("small", device.index),
    h("span", text, value != null && h("small.unit", scale.unit)),
  );
}

function groupCard({ name, shelves }, along, shelfOf, slopeK) {
  const direction = along === "rack" ? "for each unit of height" : "for each step with the flow";
  const note = slopeK == null ? null : `${signed(slopeK, number(slopeK, 2, "K"))} ${direction}`;
  const title = name == null ? "No position" : `${along === "rack" ? "Rack" : "Loop"} ${name}`;
  const end = (text) => along === "loop" && h("span.flow", text);
  return h("section.card", h("header", h("h2", title), note && h("p.soft", note)), h(".shelves", end("Supply"), shelves.map(shelfOf), end("Return")));
}
