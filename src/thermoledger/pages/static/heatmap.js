// Each device's peaks over time.

import { get, paced } from "./api.js";
import { choose, chosen, chosenOf, chosenPage, deviceLink, pager, searchBox, segments, selectBox } from "./choices.js";
import { fill, h } from "./dom.js";
import { DAY_S, HOUR_S, duration, moment, shortener } from "./format.js";
import { heatmap, peakKey } from "./heat.js";
import { empty } from "./parts.js";

const SPANS = [[HOUR_S, "1 h"], [DAY_S, "24 h"], [7 * DAY_S, "7 d"], [30 * DAY_S, "30 d"], [90 * DAY_S, "90 d"]];
const ORDERS = [["attention", "Worst first"], ["name", "By name"]];
const PAGE_SIZE = 32;

function period(rows) {
  const { start_s: startS, step_s: stepS } = rows[0].peaks;
  const note = `From ${moment(startS, "year day time")}. Each cell is the highest reading in ${duration(stepS)}.`;
  return h(".period", h("p.readout", note), heatmap(rows));
}

export function heatmapView() {
  const [spans, body] = [h("div"), h("div")];
  const heading = h("header.heading", h("h1", "Peaks over time"), h("p.soft", "A hot row is one GPU. A hot column is the load or the room."));
  const tools = h(".toolbar", spans, h(".controls", searchBox("Name, rack or finding"), selectBox("Order", "order", ORDERS)));
  const pace = paced();

  async function refresh() {
    const spanS = chosenOf("span", SPANS, 7 * DAY_S);
    const query = { q: chosen("q"), order: chosenOf("order", ORDERS), page: chosenPage(), size: PAGE_SIZE };
    fill(spans, segments("Period", SPANS, spanS, (span) => choose({ span })));
    await pace(JSON.stringify([spanS, query]), spanS > HOUR_S ? 60 : 15, async () => {
      const found = await get("ui/attention", query);
      const peaks = found.rows.length ? await get("ui/peaks", { id: found.rows.map((row) => row.id), span_s: spanS }) : {};
      const short = shortener(found.rows.map((row) => row.host));
      const rows = found.rows.filter((row) => peaks[row.id]).map((row) => ({ name: deviceLink(row.id, short(row.host, row.label)), peaks: peaks[row.id] }));
      // Logs from different times each get their own axis.
      const periods = [...Map.groupBy(rows, ({ peaks: own }) => `${own.start_s} ${own.step_s} ${own.count}`).values()];
      fill(
        body,
        h("section.card", rows.length ? [periods.map(period), peakKey()] : empty("No device matches", "Clear the search.")),
        pager(found.page, PAGE_SIZE, found.matched),
      );
    });
  }
  return { title: "Heatmap", element: h("div", heading, tools, body), refresh };
}
