// A device's chart with its controls, from seconds to months.

import { get, paced } from "./api.js";
import { bandCharts, marksOf } from "./bands.js";
import { choose, chosen, chosenOf, segments } from "./choices.js";
import { fill, h } from "./dom.js";
import { periodFigures } from "./facts.js";
import { DAY_S, HOUR_S, moment } from "./format.js";

const SPANS = [
  [300, "5 min"],
  [HOUR_S, "1 h"],
  [DAY_S, "24 h"],
  [7 * DAY_S, "7 d"],
  [30 * DAY_S, "30 d"],
  [90 * DAY_S, "90 d"],
  ["all", "All"],
];
const SHORTEST_S = 10;
const LONGEST_S = 3660 * DAY_S;
const LATEST_S = 1e10;
// A reading holds for at least this long.
const HOLD_S = 60;

/** Draws a period, and again only when it has moved on by about a column. */
export function liveBands(options) {
  const charts = bandCharts(options);
  const pace = paced();

  function refresh(key, { row, figures, ceiling_c: ceilingC }, [startS, endS], nowS) {
    const columns = Math.max(100, Math.min(1200, Math.round(charts.element.clientWidth / 1.5)));
    const pauseS = Math.min(120, Math.max(2, (endS - startS) / columns / 2));
    if (charts.isDragging()) return null;
    return pace(`${row.id} ${key} ${row.silent} ${ceilingC}`, pauseS, async () => {
      const chart = await get("ui/chart", { id: row.id, start_s: startS, end_s: endS, columns, in_full: !options.compact });
      const lastS = row.silent ? Math.max(row.last_seen_s, nowS - HOLD_S) : row.last_seen_s;
      charts.show({ chart, startS, endS, firstS: row.first_seen_s, lastS, ceilingC, ...marksOf(figures, row.sensor) });
      options.onShow?.(chart, row);
    });
  }
  return { element: charts.element, refresh };
}

/** It ends now, or with the device's history if that is all older. */
export function latestPeriod(row, spanS, nowS) {
  const lastS = row.last_seen_s ?? nowS;
  const endS = lastS > nowS - spanS ? nowS : lastS;
  return [endS - spanS, endS];
}

export function wholeLife(row, nowS) {
  const endS = row.silent ? (row.last_seen_s ?? nowS) : nowS;
  return [Math.min(row.first_seen_s, endS - HOLD_S), endS];
}

/** The window, unless the whole history is shorter or lies outside it. */
export function usualSpan(row, state) {
  return row.whole_history || state.at_s - row.first_seen_s < state.window_s ? "all" : state.window_s;
}

export function historyPanel() {
  const controls = h(".controls");
  const caption = h("p.soft");
  const figures = h(".period-figures", { role: "group", "aria-label": "In this period" });
  const onShow = (chart, row) => fill(figures, h("h3", "In this period"), periodFigures(chart.figures, row.sensor));
  const bands = liveBands({ onZoom: zoomTo, onShow });
  const element = h("section.card", h("header", h("div", h("h2", "History"), caption), controls), bands.element, figures);
  let period;

  function zoomTo(startS, endS) {
    const half = Math.min(LONGEST_S, Math.max(SHORTEST_S, endS - startS)) / 2;
    const middleS = (startS + endS) / 2;
    period = [middleS - half, middleS + half];
    choose({ from: period[0].toFixed(1), to: period[1].toFixed(1), span: null });
  }

  function move(label, text, opens, closes) {
    const onclick = () => {
      const [startS, endS] = period;
      zoomTo(startS + opens * (endS - startS), startS + closes * (endS - startS));
    };
    return h("button", { "aria-label": label, title: label, onclick }, text);
  }

  async function refresh(device, state) {
    const [fromS, toS] = [Number.parseFloat(chosen("from")), Number.parseFloat(chosen("to"))];
    const isZoomed = toS - fromS >= 1 && toS - fromS <= LONGEST_S + 1 && fromS > -LONGEST_S && toS < LATEST_S;
    const span = isZoomed ? null : chosenOf("span", SPANS, usualSpan(device.row, state));
    if (isZoomed) period = [fromS, toS];
    else if (span === "all") period = wholeLife(device.row, state.at_s);
    else period = latestPeriod(device.row, span, state.at_s);
    fill(
      controls,
      segments("Period", SPANS, span, (value) => choose({ span: value, from: null, to: null })),
      h(".segments", { role: "group", "aria-label": "Zoom" },
        move("Earlier", "‹", -0.5, 0.5), move("Zoom out", "−", -1, 2),
        move("Zoom in", "+", 1 / 3, 2 / 3), move("Later", "›", 0.5, 1.5)),
    );
    const parts = period[1] - period[0] < 600 ? "day time second" : "day time";
    fill(caption, `${moment(period[0], `year ${parts}`)} to ${moment(period[1], `${parts} zone`)}. Drag to zoom.`);
    await bands.refresh(span ?? period.join(), device, period, state.at_s);
  }
  return { element, refresh };
}
