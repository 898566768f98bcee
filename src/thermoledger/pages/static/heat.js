// Colour scales, and peaks over time as strips and heatmaps.

import { h } from "./dom.js";
import { DAY_S, celsius, elapsed, moment, number, tick } from "./format.js";

const PEAK_EDGES_C = [45, 55, 65, 75, 80, 85];
const STRIP_RANGE_C = [30, 92];

/** The class of a value's step. Scales are fixed, so that small differences stay small. */
export function shade(value, edges, ramp = "heat") {
  return value == null ? "unknown" : `${ramp}-${edges.filter((edge) => value > edge).length}`;
}

export function scaleKey(title, edges, ramp = "heat", extra = null) {
  const steps = [...edges, null].map((edge, step) =>
    h("span.step", h(`i.${ramp}-${step}`), edge != null && h("small", String(edge).replace("-", "−"))),
  );
  return h(".key", h("span", title), h("span.ramp", steps), h("span.none", h("i.unknown"), "no data"), extra);
}

export const peakKey = () => scaleKey("Peak, °C", PEAK_EDGES_C);

/** A bar for each period, from its lowest to its highest. The part above the threshold is hot. */
export function strip(peaks, thresholdC) {
  if (!peaks) return h(".strip");
  const [floor, ceiling] = STRIP_RANGE_C;
  const height = (c) => Math.min(100, Math.max(0, (100 * (c - floor)) / (ceiling - floor)));
  const span = (kind, from, to) =>
    h(`i.${kind}`, { style: { bottom: `${height(from)}%`, height: `${height(to) - height(from)}%` } });
  const bars = peaks.high.map((high, column) => {
    if (high == null) return h("span.gap");
    const [low, limit] = [peaks.low[column], thresholdC ?? Infinity];
    const cool = low <= limit && span("cool", low, Math.min(high, limit));
    return h("span", cool, high > limit && span("hot", Math.max(low, limit), high));
  });
  const line = thresholdC != null && h("hr", { style: { bottom: `${height(thresholdC)}%` } });
  const highest = Math.max(...peaks.high.filter((high) => high != null));
  const label = `From ${moment(peaks.start_s)}; peak ${celsius(highest > -Infinity ? highest : null)}`;
  return h(".strip", { role: "img", "aria-label": label, title: label, "data-dense": bars.length > 40 }, bars, line);
}

/** Each row is {name, peaks}; all share their columns. */
export function heatmap(rows, dated = true) {
  const { start_s: startS, step_s: stepS, count } = rows[0].peaks;
  const when = (timeS) =>
    dated ? moment(timeS, stepS >= DAY_S ? "day utc" : "day time second") : elapsed(timeS);
  const times = Array.from({ length: count }, (_, column) => when(startS + column * stepS));
  const lanes = rows.map(({ name, peaks }) => {
    const known = peaks.high.filter((high) => high != null);
    const peak = celsius(known.length ? Math.max(...known) : null);
    const cells = peaks.high.map((high, column) =>
      h(`i.${shade(high, PEAK_EDGES_C)}`, { title: `${times[column]}: ${celsius(high)}` }),
    );
    return lane(name, h(".cells", { role: "img", "aria-label": `Peak ${peak}` }, cells), peak);
  });
  return h(".lanes", lanes, timeAxis(startS, startS + count * stepS, dated, stepS >= DAY_S));
}

export function lane(name, track, total) {
  return h(".lane", h(".lane-name", name), track, h(".lane-total", total));
}

/** `byDay` is for cells that are UTC days. */
export function timeAxis(startS, endS, dated = true, byDay = false) {
  const spanS = endS - startS;
  const minutes = [0.25, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 240, 360, 720, 1440, 2880, 10080, 20160];
  const stepS = 60 * (minutes.find((m) => spanS / (60 * m) <= 7) ?? 1440 * Math.ceil(spanS / 6 / DAY_S));
  const zoneS = dated && !byDay ? 60 * new Date(startS * 1000).getTimezoneOffset() : 0;
  const labels = [];
  for (let s = Math.ceil((startS - zoneS) / stepS) * stepS + zoneS; s < endS; s += stepS) {
    const left = `${number((100 * (s - startS)) / spanS, 2)}%`;
    labels.push(h("span", { style: { left } }, !dated ? elapsed(s) : byDay ? moment(s, "day utc") : tick(s, stepS)));
  }
  return lane(null, h(".axis", { "aria-hidden": "true" }, labels), null);
}
