// What is known of one device, as the dashboard and the report both show it.

import { fill, h } from "./dom.js";
import { amount, celsius, duration, kelvin, level, minutes, moment, number, percent, signed, wear, words } from "./format.js";
import { card, figure, meter, prose, sentence, table } from "./parts.js";
import { smallPlot } from "./plot.js";

const ESTIMATED_PARTS = { hbm: "hbm_interior", package_bumps: "interposer", vrm: "vrm_junction" };
// Hosts differ by less than this for no reason worth a figure.
const NOTABLE_K = 1.5;
const PART_SENSORS = { die: "die", hbm: "memory", vrm: "vrm" };

/** Debt is that of the worst sensor, which need not be the one whose peak stands beside it. */
export function aboveWords({ sensor, debt_sensor: indebted, debt_threshold_c: thresholdC }) {
  if (thresholdC == null) return "Above threshold";
  return `${indebted === sensor ? "Above" : `${words(indebted)} above`} ${level(thresholdC)}`;
}

export function headlineFigures(row, period, periodWords) {
  const sensor = period.sensors[row.sensor] ?? {};
  const throttledS = period.thermal_throttle_s;
  return [
    figure(aboveWords(row), minutes(row.debt_minutes), periodWords),
    figure("Peak", celsius(row.peak_c), `mean ${celsius(sensor.mean_c)}`),
    figure("Wear", wear(row.wear_hours), `as hours at ${celsius(75)}`),
    figure("Throttled", duration(throttledS), throttledS == null ? "not reported" : "for heat"),
    peersFigures(row),
  ];
}

/** The larger offset comes first, and each says whom it is measured against. */
export function peersFigures({ offsets }) {
  if (!offsets) return [];
  const { own_k: ownK, host_k: hostK, scope } = offsets;
  const own = figure(scope === "host" ? "Within its host" : "Against peers", kelvin(ownK), "at matched power");
  if (!(Math.abs(hostK) >= NOTABLE_K)) return [own];
  const host = figure("Its host", kelvin(hostK, Math.abs(hostK) < 10 ? 1 : 0), "against other hosts");
  return Math.abs(hostK) > Math.abs(ownK) ? [host, own] : [own, host];
}

/** Figures of the period that a chart shows. */
export function periodFigures(period, main) {
  const sensor = period.sensors[main];
  if (!sensor) return h("p.soft", "There are no readings in this period.");
  return h("dl.figures.small",
    figure(`${words(main)} peak`, celsius(sensor.peak_c)),
    figure("Mean", celsius(sensor.mean_c, 1)),
    figure(`Above ${level(sensor.threshold_c)}`, minutes(sensor.minutes_above)),
    figure("Crossings", number(sensor.crossings)),
    figure("Wear", wear(sensor.wear_hours)),
    period.thermal_throttle_s != null && figure("Throttled", duration(period.thermal_throttle_s)),
    period.energy_wh != null && figure("Energy", period.energy_wh < 1000 ? amount(period.energy_wh, "Wh") : amount(period.energy_wh / 1000, "kWh")),
    figure("Covered", duration(period.covered_s)));
}

/** `nextStep(finding)` may word a step for the page that shows it. */
export function findingList(findings, dated = true, nextStep = () => null) {
  return findings.map((finding) => {
    const since = dated && finding.since_s ? `, since ${moment(finding.since_s, "day")}` : "";
    return h(
      "article.finding.found",
      h("h3", words(finding.kind), h("small", `${finding.confidence} confidence${since}`)),
      h("p", finding.reason),
      h("p.soft", h("b", "Next: "), prose(nextStep(finding) ?? finding.next_step)),
    );
  });
}

export function sensorTable(period, now) {
  const columns = [
    ["Sensor", ([name]) => words(name)],
    now && ["Now", ([name]) => celsius(now[name]), "num"],
    ["Peak", ([, s]) => celsius(s.peak_c), "num"],
    ["Mean", ([, s]) => celsius(s.mean_c, 1), "num"],
    ["Threshold", ([, s]) => level(s.threshold_c), "num"],
    ["Above", ([, s]) => minutes(s.minutes_above), "num"],
    ["Crossings", ([, s]) => number(s.crossings), "num"],
    ["Cycles", ([, s]) => amount(s.cycles), "num"],
    ["Wear", ([, s]) => wear(s.wear_hours), "num"],
  ];
  const gaps = period.gap_s >= 1 ? `; ${duration(period.gap_s)} of gaps count in no figure` : "";
  const apart = period.resolution_s ? `, read every ${duration(period.resolution_s)}` : "";
  return [
    table("Sensors", columns.filter(Boolean), Object.entries(period.sensors)),
    h("p.readout", `${duration(period.covered_s)} covered${apart}${gaps}.`),
  ];
}

export function cyclesCard(note) {
  const plot = smallPlot("Cycles by their range");
  const text = h("div");

  function show(sensor, fatigue, name = "die") {
    const counts = sensor?.cycles_by_range_k ?? {};
    const widest = Math.max(0, ...Object.keys(counts).map(Number));
    const x = widest ? Array.from({ length: Math.max(widest, 12) - 2 }, (_, i) => i + 3) : [];
    plot.show({
      x,
      series: [{ tone: "memory", values: x.map((rangeK) => counts[rangeK] ?? 0) }],
      bars: true,
      byDay: false,
      pad: 0.7,
      xText: (rangeK) => `${rangeK} K`,
      resting: `${amount(sensor?.cycles)} cycles of 3 K or more.`,
      describe: (i) => `${amount(counts[x[i]] ?? 0)} cycles of ${x[i]} to ${x[i] + 1} K`,
    });
    fill(text, !widest && h("p.soft", "No swing of 3 K or more has been seen."), widest > 0 && referenceCycles(sensor, name), fatigue && budget(fatigue));
  }
  return { element: card("Cycles", note, plot.element, text), show };
}

function referenceCycles(sensor, name) {
  return h("dl.figures.small",
    figure(`Reference cycles, ${words(name).toLowerCase()}`, amount(sensor.reference_cycles), "as cycles of 40↔80 °C"),
    figure("Reference cycles, package", amount(sensor.package_reference_cycles), "smoothed over 30 s; the budget counts these"));
}

function budget(fatigue) {
  const [low, high] = fatigue.share_range;
  const pace = fatigue.share_per_year == null ? "" : `; ${percent(fatigue.share_per_year)} a year at this pace`;
  return h(
    ".budget",
    h("p", h("b", `${percent(low)} to ${percent(high)}`), ` of its cycle budget is used${pace}.`),
    meter(fatigue.share_used, "memory"),
    h("p.readout", `An estimate, for the ${fatigue.package} package. ${fatigue.note}`),
  );
}

export function modelWords({ model, model_reason: why, outlook, drift, now }) {
  if (!model) return h("p.soft", why ? sentence(why) : "No thermal model has been fitted yet.");
  const change = drift?.resistance_change;
  const throttles = outlook?.time_to_throttle_s;
  // A log has no present to forecast from.
  const forecast = now?.power_w != null && outlook;
  return h(
    "p",
    "Fitted resistance ",
    h("b", number(model.resistance_k_per_w, 3, "K/W")),
    change != null && `, ${signed(change, percent(change))} on its baseline in the last two days`,
    `. The fit is within ${number(model.rmse_c, 1, "K")}.`,
    forecast && ` At this power it is forecast to settle at ${celsius(outlook.settles_at_c)}`,
    forecast && (throttles == null ? "." : `, and to throttle in ${duration(throttles)}.`),
  );
}

export function coverageTable({ coverage = {}, estimates = [], now = {} }) {
  const value = ([part, known]) => {
    const estimate = estimates.find((each) => each.part === ESTIMATED_PARTS[part]);
    const range = estimate && `${number(estimate.low_c)}–${celsius(estimate.high_c)}`;
    if (known !== "measured") return known === "estimated" && range ? `about ${range}` : "";
    const reading = now[PART_SENSORS[part]];
    return reading != null && [celsius(reading), range && h("small.soft", ` (inside, about ${range})`)];
  };
  const columns = [
    ["Part", ([part]) => words(part)],
    ["Known how", ([, known]) => h(`span.badge.${known}`, words(known))],
    Object.keys(now).length > 0 && ["Now", value, "num"],
  ];
  return table("What is measured", columns.filter(Boolean), Object.entries(coverage));
}
