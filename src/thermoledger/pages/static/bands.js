// Temperatures and power over time: a band from lowest to highest, and a line for the mean.

import { SENSORS } from "./channels.js";
import { fill, h } from "./dom.js";
import { DAY_S, duration, elapsed, level, moment, number, percent, words } from "./format.js";
import { jobLanes, paintCeilings } from "./overlays.js";
import { colour, draw, rule, timeAxisOptions } from "./plot.js";
import { zoomByTouch } from "./touch.js";

const DASHES = { memory: [6, 3], vrm: [2, 2], hotspot: [8, 2, 2, 2], inlet: [1, 3], coolant: [10, 4] };
// A limit further above the readings than this would only squash them.
const NEAR_K = 14;
let groups = 0;

/**
 * `onZoom(startS, endS)` is called for a drag. With `compact`, only the main sensor is drawn.
 * `show` takes an envelope from the server, and the device's thresholds and limits.
 */
export function bandCharts({ onZoom, compact = false, dated = true, height = 260 } = {}) {
  const legend = h(".legend");
  const heat = h(".plot", { tabindex: 0, role: "img", onkeydown });
  const power = h(".plot", { role: "img", "aria-label": "Power over time" });
  const jobs = h(".jobs");
  const element = h(".bands", legend, heat, power, jobs);
  const isTouched = onZoom ? zoomByTouch(element, () => heatPlot, onZoom) : () => false;
  const syncKey = `bands-${groups++}`;
  const toggled = new Set();
  let shown, heatPlot, rules;

  const sensors = () => SENSORS.filter((name) => shown.chart.lines[name] && (!compact || name === shown.main));
  // HBM follows the die closely, and its band would hide the die's.
  const isOn = (name) => toggled.has(name) !== (name !== "memory" || shown.hotMemory);

  function onkeydown(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step || !heatPlot) return;
    event.preventDefault();
    const width = heatPlot.over.clientWidth;
    const stride = Math.max(width / shown.chart.count, width / 200) * (event.shiftKey ? 10 : 1);
    const left = heatPlot.cursor.left < 0 ? width - 1 : heatPlot.cursor.left + step * stride;
    heatPlot.setCursor({ left: Math.min(width - 1, Math.max(0, left)), top: 10 });
  }

  function showLegend(column) {
    const { chart } = shown;
    const reading = (name, unit) => {
      const { low, high } = chart.lines[name];
      if (column == null) return null;
      if (high[column] == null) return h("b", "no reading");
      const range = number(low[column]) === number(high[column]) ? "" : `${number(low[column])}–`;
      return h("b", range + number(high[column], 0, unit));
    };
    const toggle = (name) => () => {
      if (!toggled.delete(name)) toggled.add(name);
      show(shown);
    };
    const chips = sensors().map((name) => {
      const content = [h(`i.swatch.${name}`, { "data-split": name === shown.main }), words(name), isOn(name) && reading(name, "°C")];
      if (sensors().length === 1) return h("span.chip", content);
      return h("button.chip", { "aria-pressed": String(isOn(name)), onclick: toggle(name) }, content);
    });
    const throttles = Object.entries(chart.throttled).filter(([, shares]) => shares.some(Boolean));
    const timeS = chart.start_s + column * chart.step_s;
    const inColumn = (spans) => (column == null ? [] : spans.filter((each) => each.start_s < timeS + chart.step_s && each.end_s > timeS));
    const [ceiling, running] = [inColumn(chart.ceilings ?? []).at(-1), inColumn(chart.jobs?.runs ?? [])];
    const parts = chart.step_s >= DAY_S ? "year day utc" : `day time${chart.step_s < 60 ? " second" : ""}`;
    fill(
      legend,
      chips,
      hasPower() && h("span.chip", h("i.swatch.power_w"), "Power", reading("power_w", "W")),
      column == null && rules.map(({ label, tone, dotted }) => h("span.chip", h(`i.swatch.rule.${tone}${dotted ? ".limit" : ""}`), label)),
      chart.ceilings?.length > 0 && h("span.chip", h("i.swatch.ceiling"), "Ceiling",
        column == null ? ` ${level(chart.ceilings.at(-1).ceiling_c)}` : h("b", ceiling ? level(ceiling.ceiling_c) : "none")),
      running.length > 0 && h("span.chip", h("b", running[0].name), running.length > 1 && `and ${running.length - 1} more`),
      throttles.map(([name, shares]) =>
        h("span.chip", h(`i.swatch.${name}`), words(name), column != null && h("b", percent(shares[column]))),
      ),
      gapsOf(shown).length > 0 && h("span.chip", h("i.swatch.unknown"), "No readings"),
      h("span.when", column == null
        ? !compact && `Band: lowest to highest in each ${duration(chart.step_s)}`
        : dated ? moment(timeS, parts) : elapsed(timeS)),
    );
  }

  const hasPower = () => !compact && Boolean(shown.chart.lines.power_w);

  function options(names, isLast, extra) {
    const { chart, startS, endS } = shown;
    const select = (plot) => {
      const { left, width } = plot.select;
      if (width < 6) return;
      plot.setSelect({ left: 0, width: 0 }, false);
      onZoom(plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
    };
    return {
      height: extra.height,
      scales: { x: { time: dated, range: () => [startS, endS] }, y: { range: () => extra.range } },
      series: [{}, ...names.map((name) => ({
        stroke: (plot) => paintOf(plot, shown, name), width: 1.25, dash: DASHES[name], points: { show: false },
      }))],
      axes: [
        { ...timeAxisOptions(dated), ...(!isLast && { size: 8, values: () => [] }) },
        { values: (_, ticks) => ticks.map(extra.text) },
      ],
      cursor: { sync: { key: syncKey }, drag: { x: Boolean(onZoom), y: false, setScale: false } },
      hooks: {
        drawAxes: [(plot) => paintUnder(plot, shown, names)],
        draw: [extra.over],
        setCursor: [({ cursor }) => showLegend(cursor.idx)],
        setSelect: onZoom ? [select] : [],
      },
      data: [centres(chart), ...names.map((name) => chart.lines[name].mean)],
    };
  }

  function show(next) {
    shown = next;
    const { chart } = shown;
    const names = sensors().filter(isOn);
    const [low, high] = shown.spanC ?? extremes(chart, names);
    rules = rulesOf(shown, names).filter(({ y, always }) => always || (y < high + NEAR_K && y > low - NEAR_K));
    const levels = [...rules.map(({ y }) => y), ...(chart.ceilings ?? []).map((each) => each.ceiling_c)];
    const upper = options(names, !hasPower(), {
      height,
      range: [Math.min(low, ...levels) - 3, Math.max(high, ...levels) + 3],
      text: (value) => `${number(value)}°`,
      over: (plot) => {
        rules.forEach((each) => rule(plot, each));
        paintCeilings(plot, chart.ceilings ?? []);
        paintThrottling(plot, chart, "thermal_throttle");
      },
    });
    const pointer = heatPlot?.cursor.left;
    const known = names.some((name) => chart.lines[name].high.some((value) => value != null));
    heat.setAttribute("aria-label", known ? `Temperature over time, from ${level(low)} to ${level(high)}` : "No readings");
    heatPlot = draw(heat, upper, upper.data);
    power.hidden = !hasPower();
    if (hasPower()) {
      const lower = options(["power_w"], true, {
        height: 116,
        range: [0, 1.15 * extremes(chart, ["power_w"])[1] || 1],
        text: (value) => `${value} W`,
        over: (plot) => paintThrottling(plot, chart, "power_throttle"),
      });
      draw(power, lower, lower.data);
    }
    fill(jobs, chart.jobs && jobLanes(chart.jobs, shown.startS, shown.endS));
    showLegend(null);
    if (pointer >= 0) queueMicrotask(() => heatPlot.setCursor({ left: pointer, top: 10 }));
  }
  return { element, show, isDragging: () => isTouched() || heatPlot?.select.width > 0 };
}

/** What `show` needs to know of a device, from its figures. */
export function marksOf(figures, main) {
  const sensors = { ...figures.lifetime?.sensors, ...figures.sensors };
  const thresholds = Object.fromEntries(Object.entries(sensors).map(([name, s]) => [name, s.threshold_c]));
  const hotMemory = main === "memory" || sensors.memory?.minutes_above > sensors[main]?.minutes_above;
  return { main, thresholds, hotMemory, slowdownC: figures.limits?.slowdown_c };
}

function rulesOf({ main, thresholds, slowdownC, ceilingC }, names) {
  const rules = names.filter((name) => thresholds[name] != null).map((name) => ({
    y: thresholds[name],
    label: `${name === main ? "Threshold" : `${words(name)} threshold`} ${level(thresholds[name])}`,
    tone: name === main ? "ink" : name,
    always: name === main,
  }));
  if (slowdownC && names.includes("die")) {
    rules.push({ y: slowdownC, label: `Slows down at ${level(slowdownC)}`, tone: "ink", dotted: true });
  }
  if (ceilingC) rules.push({ y: ceilingC, label: `Guard’s ceiling now ${level(ceilingC)}`, tone: "ceiling", always: true });
  return rules;
}

/** The main sensor takes its colour only above its threshold, so that debt stands out. */
function paintOf(plot, { main, thresholds }, name, opacity = 1) {
  // In the colours themselves, since a printed gradient ignores the canvas's alpha.
  const tint = (tone) => colour(tone).replace(")", `, ${opacity})`);
  const edge = name === main && thresholds[name] != null ? plot.valToPos(thresholds[name], "y", true) : NaN;
  if (!Number.isFinite(edge)) return tint(name);
  const gradient = plot.ctx.createLinearGradient(0, edge - 1, 0, edge + 1);
  gradient.addColorStop(0, tint(name));
  gradient.addColorStop(1, tint("quiet-line"));
  return gradient;
}

function centres(chart) {
  return Array.from({ length: chart.count }, (_, column) => chart.start_s + (column + 0.5) * chart.step_s);
}

function extremes(chart, names) {
  const values = names.flatMap((name) => [...chart.lines[name].low, ...chart.lines[name].high]);
  const known = values.filter((value) => value != null);
  return known.length ? [Math.min(...known), Math.max(...known)] : [30, 80];
}

/** Runs of columns with time missing, as [first, stop, whole]. The present is not yet a gap. */
function gapsOf({ chart, main, firstS = -Infinity, lastS = Infinity, endS }) {
  const runs = [];
  chart.covered.forEach((covered, column) => {
    const opensS = chart.start_s + column * chart.step_s;
    if (covered > 0.98 || opensS < firstS || opensS + chart.step_s > Math.min(lastS, endS)) return;
    const whole = chart.lines[main]?.high[column] == null;
    const last = runs.at(-1);
    if (last?.[1] === column && last[2] === whole) last[1]++;
    else runs.push([column, column + 1, whole]);
  });
  return runs;
}

function clipped(plot, chart, paint) {
  const { ctx, bbox } = plot;
  ctx.save();
  ctx.beginPath();
  ctx.rect(bbox.left, bbox.top - 8 * devicePixelRatio, bbox.width, bbox.height + 8 * devicePixelRatio);
  ctx.clip();
  paint(ctx, bbox, (column) => plot.valToPos(chart.start_s + column * chart.step_s, "x", true));
  ctx.restore();
}

function paintUnder(plot, shown, names) {
  const scale = devicePixelRatio;
  clipped(plot, shown.chart, (ctx, bbox, edge) => {
    ctx.fillStyle = hatching(ctx);
    for (const [first, stop, whole] of gapsOf(shown)) {
      const height = whole ? bbox.height : 14 * scale;
      ctx.fillRect(edge(first), bbox.top + bbox.height - height, Math.max(2 * scale, edge(stop) - edge(first)), height);
    }
    for (const name of names.toReversed()) {
      const { low, high } = shown.chart.lines[name];
      ctx.beginPath();
      high.forEach((value, column) => {
        if (value == null) return;
        // On whole pixels and never thinner than one, so that a single reading's peak shows.
        const [left, top] = [Math.floor(edge(column)), Math.floor(plot.valToPos(value, "y", true))];
        const height = Math.max(2 * scale, plot.valToPos(low[column], "y", true) - top);
        ctx.rect(left, top, Math.max(scale, Math.floor(edge(column + 1)) - left), height);
      });
      ctx.fillStyle = paintOf(plot, shown, name, name === shown.main ? 0.34 : 0.2);
      ctx.fill();
    }
  });
}

function paintThrottling(plot, chart, name) {
  const scale = devicePixelRatio;
  clipped(plot, chart, (ctx, bbox, edge) => {
    ctx.fillStyle = colour(name);
    chart.throttled[name]?.forEach((share, column) => {
      const width = Math.max(1.5 * scale, edge(column + 1) - edge(column));
      if (share) ctx.fillRect(edge(column), bbox.top - 7 * scale, width, 5 * scale);
    });
  });
}

function hatching(ctx) {
  const size = Math.round(7 * devicePixelRatio);
  const tile = new OffscreenCanvas(size, size).getContext("2d");
  tile.strokeStyle = colour("hatch");
  tile.moveTo(0, size);
  tile.lineTo(size, 0);
  tile.stroke();
  return ctx.createPattern(tile.canvas, "repeat");
}
