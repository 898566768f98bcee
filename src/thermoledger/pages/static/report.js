// The page of `report --html`.

import { bandCharts, marksOf } from "./bands.js";
import { h } from "./dom.js";
import { cyclesCard, findingList, headlineFigures, modelWords, sensorTable } from "./facts.js";
import { amount, celsius, count, duration, level, moment, number, place, words } from "./format.js";
import { heatmap, peakKey } from "./heat.js";
import { incidentsCard } from "./incidents.js";
import { card, mark, sentence, table, verdictLine } from "./parts.js";
import { reviewCards } from "./reviewed.js";

const data = JSON.parse(document.getElementById("data").textContent);
const page = document.getElementById("view");
const places = new Map(data.plotted.map(({ row }, index) => [row.id, index]));
const name = (row) => (places.has(row.id) ? h("a.name", { href: `#device-${places.get(row.id)}` }, row.label) : row.label);

function heading() {
  const hasGpus = data.rows.some((row) => row.kind === "gpu");
  const rows = data.rows.filter((row) => !hasGpus || row.kind === "gpu" || !["ok", "unknown"].includes(row.level));
  const [critical, attention, unknown, warm] = ["critical", "attention", "unknown", "warm"].map((each) => rows.filter((row) => row.level === each).length);
  const all = count(rows.length, !hasGpus ? "host" : rows.every((row) => row.kind === "gpu") ? "GPU" : "device");
  const share = (part) => (rows.length === 1 ? rows[0].label : `${number(part)} of ${all}`);
  let title = rows.some((row) => row.debt_minutes != null) ? `${all} stayed within threshold` : `A snapshot of ${all}`;
  if (unknown) title = `${share(unknown)} gave no temperature`;
  if (warm) title = `${share(warm)} ran above threshold`;
  if (attention) title = `${share(attention)} ${attention === 1 ? "needs" : "need"} attention`;
  if (critical) title = `${share(critical)} throttled or reached a limit`;
  if (data.review) title = data.review.cost[0].replace(/\.$/, "");
  const when = `${moment(data.first_s, "year day time")} to ${moment(data.last_s, "year day time zone")}`;
  const period = `${duration(data.last_s - data.first_s)}${data.dated ? `, from ${when}` : " with no dates"}`;
  return h("header.heading", h("p.kicker", data.title), h("h1", title), h("p.soft", `${period}. Read from ${data.inputs.join(", ")}.`));
}

function overview() {
  const columns = [
    ["Device", (row) => [mark(row.level), " ", name(row)], "tight"],
    ["Peak", (row) => celsius(row.peak_c), "num"],
    ["Mean", (row) => celsius(row.mean_c, 1), "num"],
    ["Threshold", (row) => level(row.threshold_c), "num"],
    ["Above", (row) => amount(row.debt_minutes, "min"), "num"],
    ["Cycles", (row) => amount(row.cycles), "num"],
    ["Wear", (row) => amount(row.wear_hours, "h"), "num"],
    ["Covered", (row) => duration(row.covered_s), "num"],
    data.rows.some((row) => row.kinds.length) && ["Findings", (row) => row.kinds.map(words).join(", ")],
  ].filter(Boolean);
  const rows = data.rows.filter((row) => data.peaks[row.id]).map((row) => ({ name: name(row), peaks: data.peaks[row.id] }));
  const worst = (shown) => (shown < data.rows.length ? `The ${shown} worst` : null);
  const plotted = worst(data.plotted.length);
  return [
    card("Devices", plotted ? `Worst first. ${plotted} are plotted below` : "Worst first", table("Devices", columns, data.rows)),
    rows.length > 1 && data.last_s > data.first_s && card("Peaks over time", worst(rows.length), heatmap(rows, data.dated), peakKey()),
  ];
}

function addDevice({ row, figures, chart }, index) {
  const [bands, cycles] = [bandCharts({ dated: data.dated, height: 220 }), cyclesCard(`${row.label}, by range`)];
  const identity = [row.name, place(row.position), figures.identity === "hardware" && row.id].filter(Boolean).join(" · ");
  bands.element.hidden = !figures.covered_s;
  page.append(
    h("section.stack.device", { id: `device-${index}` },
      h("section.card.summary", { "data-level": row.level },
        h("header", h("h2", row.label), h("p.soft", identity)),
        h("dl.figures", headlineFigures(row, figures, `of ${duration(figures.covered_s)}`)),
        h(".findings", verdictLine(row), figures.findings.length > 0 && findingList(figures.findings, data.dated)),
        bands.element),
      h(".pairs", card("Sensors", null, sensorTable(figures), "model_reason" in figures && modelWords(figures)), cycles.element)),
  );
  const [startS, endS] = [chart.start_s, chart.start_s + chart.count * chart.step_s];
  bands.show({ chart, startS, endS, firstS: startS + chart.step_s, lastS: endS - chart.step_s, ...marksOf(figures, row.sensor) });
  cycles.show(figures.sensors[row.sensor], figures.fatigue, row.sensor ?? undefined);
}

const METHOD =
  "Figures count every reading. A reading holds until the next; gaps count in no figure. Plots keep the " +
  "lowest and highest reading of each column. Cycles are rainflow cycles of 3 K or more (ASTM E1049). " +
  "Wear is the hours at 75 °C that would age a part equally (Arrhenius, 0.7 eV): it compares devices, " +
  "and predicts no failure.";

const notes = data.notes.length > 0 && card("About the input", null, data.notes.map((note) => h("p.soft", sentence(note))));
const incidents = data.incidents.length > 0 && incidentsCard(data.incidents, data.incident_count, { dated: data.dated });
page.append(heading(), h(".stack", data.review && reviewCards(data.review), incidents, overview(), notes));
data.plotted.forEach(addDevice);
page.append(h("footer.method", h("p", METHOD), h("p", `Made by thermoledger ${data.version} on ${moment(data.made_s, "year day time zone")}.`)));
