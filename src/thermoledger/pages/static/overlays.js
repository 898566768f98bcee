// What is drawn with a GPU's temperatures: the ceilings that it had, and the jobs that it ran.

import { h } from "./dom.js";
import { count, duration, moment } from "./format.js";
import { colour } from "./plot.js";

const MOST_LANES = 4;
const SHORTEST_PX = 8; // so that a ceiling that is a minute old shows in a day

/** One line, which steps where a ceiling changed and breaks where none was held. */
export function paintCeilings(plot, ceilings) {
  const { ctx } = plot;
  ctx.save();
  Object.assign(ctx, { strokeStyle: colour("ceiling"), lineWidth: 2 * devicePixelRatio });
  ctx.setLineDash([]);
  ctx.beginPath();
  ceilings.forEach(({ start_s: startS, end_s: endS, ceiling_c: ceilingC }, place) => {
    const y = plot.valToPos(ceilingC, "y", true);
    const [left, right] = [startS, endS].map((timeS) => plot.valToPos(timeS, "x", true));
    if (ceilings[place - 1]?.end_s === startS) ctx.lineTo(left, y);
    else ctx.moveTo(Math.min(left, right - SHORTEST_PX * devicePixelRatio), y);
    ctx.lineTo(right, y);
  });
  ctx.stroke();
  ctx.restore();
}

/** Jobs that shared the GPU get a lane each. */
export function jobLanes({ runs, count: total }, startS, endS) {
  if (!total) return null;
  const lanes = [];
  for (const run of runs) {
    const free = lanes.find((lane) => lane.at(-1).end_s <= run.start_s);
    if (free) free.push(run);
    else if (lanes.length < MOST_LANES) lanes.push([run]);
  }
  const share = (timeS) => (100 * (Math.min(endS, Math.max(startS, timeS)) - startS)) / (endS - startS);
  const bar = ({ name, start_s: fromS, end_s: toS }) =>
    h("span.job", {
      role: "listitem",
      title: `${name}: ${duration(toS - fromS)} from ${moment(fromS)}`,
      style: { left: `${share(fromS).toFixed(2)}%`, width: `${(share(toS) - share(fromS)).toFixed(2)}%` },
    }, name);
  const left = total - lanes.flat().length;
  return [
    h("small", "Jobs"),
    lanes.map((lane) => h(".job-lane", { role: "list", "aria-label": "Jobs" }, lane.map(bar))),
    left > 0 && h("p.readout", `${count(left, "more job")} not drawn. Zoom in to see them.`),
  ];
}
