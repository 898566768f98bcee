// uPlot, themed and kept to the width of its container.

import { fill, h } from "./dom.js";
import { DAY_S, elapsed, moment, tick } from "./format.js";

const AXIS_WIDTH = 46; // and `.jobs` in the style sheet
// Days are UTC days, so their ticks must be too, whatever the browser's zone.
const DAY_AXIS = {
  space: 56,
  incrs: [1, 2, 4, 7, 14, 28, 91, 365, 1461].map((days) => days * DAY_S),
  values: (_, ticks, __, ___, stepS) => ticks.map((s) => moment(s, stepS > 60 * DAY_S ? "year day utc" : "day utc")),
};
const plots = new Map(); // by container
const resizer = new ResizeObserver((entries) => {
  for (const { target, contentRect } of entries) {
    const plot = plots.get(target);
    const width = Math.floor(contentRect.width);
    if (plot && width && width !== plot.width) plot.setSize({ width, height: plot.height });
  }
});
let colours = {};

/** A canvas cannot read the style sheet's variables, so an element resolves them. */
export function colour(name) {
  if (!colours[name]) {
    const probe = document.body.appendChild(h("i", { style: { color: `var(--${name}, var(--soft))` } }));
    colours[name] = getComputedStyle(probe).color;
    probe.remove();
  }
  return colours[name];
}

const font = (scale = 1) => `${11 * scale}px ${getComputedStyle(document.body).fontFamily}`;

export function repaint() {
  colours = {};
  for (const plot of plots.values()) plot.redraw(true, true);
}
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaint);

// A page is printed before any observer runs, so each plot is fitted to the paper here.
for (const [name, isPrinting] of [["beforeprint", true], ["afterprint", false]]) {
  addEventListener(name, () => {
    document.documentElement.classList.toggle("printing", isPrinting);
    for (const [container, plot] of plots) plot.setSize({ width: container.clientWidth || plot.width, height: plot.height });
    repaint();
  });
}

export function discardPlots() {
  for (const plot of plots.values()) plot.destroy();
  plots.clear();
  resizer.disconnect();
}

export function axis(options) {
  const line = { stroke: () => colour("grid"), width: 1 };
  return { stroke: () => colour("soft"), font: font(), grid: line, ticks: { show: false }, gap: 4, ...options };
}

export function timeAxisOptions(dated = true) {
  const values = (_, ticks, __, ___, stepS) => ticks.map((s) => (dated ? tick(s, stepS) : elapsed(s)));
  const steps = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200];
  const incrs = dated ? {} : { incrs: [...steps, ...[1, 2, 7, 30, 365, 3650].map((d) => d * DAY_S)] };
  return { values, size: 26, space: 80, grid: { show: false }, ...incrs };
}

/** Draw in a container, in place of the plot that was there. */
export function draw(container, options, data) {
  plots.get(container)?.destroy();
  const [x, y] = options.axes;
  const plot = new uPlot(
    {
      width: container.clientWidth || 600,
      legend: { show: false },
      padding: [10, 20, 0, 0],
      ...options,
      axes: [axis(x), axis({ size: AXIS_WIDTH, space: 28, ...y })],
      cursor: { y: false, points: { show: false }, drag: { x: false, y: false }, ...options.cursor },
    },
    data,
    container,
  );
  plots.set(container, plot);
  resizer.observe(container);
  return plot;
}

/** A line across a plot: level at `y`, or upright and labelled at `x`. */
export function rule(plot, { x, y, label, tone = "soft", dotted = false }) {
  const { ctx, bbox } = plot;
  const scale = devicePixelRatio;
  const at = Math.round(x == null ? plot.valToPos(y, "y", true) : plot.valToPos(x, "x", true));
  const [from, size] = x == null ? [bbox.top, bbox.height] : [bbox.left, bbox.width];
  if (!(at >= from && at <= from + size)) return;
  ctx.save();
  Object.assign(ctx, { strokeStyle: colour(tone), fillStyle: colour(tone), lineWidth: scale, font: font(scale) });
  ctx.setLineDash(dotted ? [1.5 * scale, 2.5 * scale] : [5 * scale, 4 * scale]);
  ctx.beginPath();
  ctx.moveTo(...(x == null ? [bbox.left, at] : [at, bbox.top]));
  ctx.lineTo(...(x == null ? [bbox.left + bbox.width, at] : [at, bbox.top + bbox.height]));
  ctx.stroke();
  if (x != null) {
    const isRight = at > bbox.left + bbox.width / 2;
    const spot = [at + (isRight ? -4 : 4) * scale, bbox.top + 10 * scale];
    ctx.setLineDash([]);
    Object.assign(ctx, { textAlign: isRight ? "right" : "left", textBaseline: "alphabetic" });
    Object.assign(ctx, { strokeStyle: colour("card"), lineWidth: 4 * scale, lineJoin: "round" });
    ctx.strokeText(label, ...spot);
    ctx.fillText(label, ...spot);
  }
  ctx.restore();
}

/**
 * A small plot of bars or lines, with a line of text that follows the pointer.
 * Each series is {name, tone, values}. `describe(index)` is that text.
 */
export function smallPlot(label) {
  const canvas = h(".plot", { role: "img", "aria-label": label });
  const readout = h("p.readout");
  const element = h("div", { hidden: true }, canvas, readout);

  function show({ x, series, describe, resting, bars, pad = 0, byDay = true, xText, yText, yRange, rules = [] }) {
    element.hidden = !x.length;
    if (!x.length) return;
    const styled = series.map(({ tone, dash }) => ({
      stroke: () => colour(tone),
      ...(bars
        ? { fill: () => colour(tone), width: 0, paths: uPlot.paths.bars({ size: [0.72, 30] }), points: { show: false } }
        : { width: 1.6, dash, points: { show: x.length < 45, size: 4, fill: () => colour(tone) } }),
    }));
    const fromZero = (_, __, high) => [0, high > 0 ? high * 1.12 : 1];
    const range = [Math.min(x[0], ...rules.map((r) => r.x)) - pad, Math.max(x.at(-1), ...rules.map((r) => r.x)) + pad];
    const xAxis = { size: 26, grid: { show: false }, ...(byDay ? DAY_AXIS : { incrs: [1, 2, 5, 10, 20, 50] }) };
    const options = {
      height: 170,
      scales: { x: { time: false, range: () => range }, y: { range: yRange ?? fromZero } },
      series: [{}, ...styled],
      axes: [
        { ...xAxis, ...(xText && { values: (_, ticks) => ticks.map(xText) }) },
        yText ? { values: (_, ticks) => ticks.map(yText) } : {},
      ],
      hooks: {
        draw: [(plot) => rules.forEach((each) => rule(plot, each))],
        setCursor: [({ cursor }) => fill(readout, cursor.idx == null ? resting : describe(cursor.idx))],
      },
    };
    fill(readout, resting);
    draw(canvas, options, [x, ...series.map(({ values }) => values)]);
  }
  return { element, show };
}
