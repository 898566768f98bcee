// A device over days and weeks: exposure, thermal resistance and link errors.

import { fill, h } from "./dom.js";
import { DAY_S, amount, celsius, count, level, minutes, moment, number, words } from "./format.js";
import { modelWords } from "./facts.js";
import { card } from "./parts.js";
import { smallPlot } from "./plot.js";

const LINK_TONES = ["die", "memory", "board", "coolant"];
const LINK_DASHES = [undefined, [6, 3], [2, 2], [10, 4]];
const FEWEST_DAYS = 7;
const day = (timeS) => moment(timeS, "day utc");
const byDay = { pad: DAY_S / 2 };

export function exposureCard() {
  const plot = smallPlot("Minutes above the threshold on each day");
  const text = h("div");

  function show(days, row) {
    const found = new Map(days.map((each) => [each.start_s, each]));
    const lastS = days.at(-1)?.start_s;
    const length = days.length && Math.max(FEWEST_DAYS, (lastS - days[0].start_s) / DAY_S + 1);
    const x = Array.from({ length }, (_, i) => lastS - (length - 1 - i) * DAY_S);
    const total = days.reduce((sum, each) => sum + (each.debt_minutes ?? 0), 0);
    const hotDays = days.filter((each) => each.debt_minutes).length;
    plot.show({
      ...byDay,
      x,
      yRange: (_, __, high) => [0, Math.max(10, 1.12 * high)],
      series: [{ tone: "die", values: x.map((dayS) => found.get(dayS)?.debt_minutes ?? null) }],
      bars: true,
      resting: total
        ? `${minutes(total)} in all, on ${hotDays} of ${count(days.length, "day")}.`
        : `No time above ${level(row.threshold_c)} on any day.`,
      describe: (i) => {
        const each = found.get(x[i]);
        const peak = celsius(each?.sensors[row.sensor]?.peak_c);
        return `${day(x[i])}: ${each ? `${minutes(each.debt_minutes)}, peak ${peak}` : "no readings"}`;
      },
    });
    fill(text, !days.length && h("p.soft", "No day has readings yet."));
  }
  return { element: card("Exposure per day", "Minutes above threshold, by UTC day", plot.element, text), show };
}

export function resistanceCard() {
  const plot = smallPlot("Thermal resistance on each day");
  const text = h("div");

  function show(past, figures) {
    const days = past.days.filter((each) => each.resistance_k_per_w != null);
    const jobs = past.maintenance.filter((job) => job.time_s > days[0]?.time_s - 7 * DAY_S);
    plot.show({
      ...byDay,
      x: days.length > 1 ? days.map((each) => each.time_s) : [],
      series: [{ tone: "die", values: days.map((each) => each.resistance_k_per_w) }],
      // At least ±10%, so that a steady device's jitter does not look like a trend.
      yRange: (_, low, high) => [Math.min(low * 0.98, high * 0.85), Math.max(high * 1.03, low * 1.15)],
      yText: (value) => number(value, 3),
      rules: jobs.map((job) => ({ x: job.time_s, label: words(job.job), tone: "memory" })),
      resting: jobs.length ? "Dashed lines mark maintenance." : "No maintenance is recorded in this time.",
      describe: (i) => `${day(days[i].time_s)}: ${number(days[i].resistance_k_per_w, 4, "K/W")}`,
    });
    fill(text, modelWords(figures), days.length < 2 && h("p.readout", "Its trend appears after two days with changing load."));
  }
  const note = "Kelvin per watt. It rises as paste dries or dust builds up";
  return { element: card("Thermal resistance", note, plot.element, text), show };
}

export function linksCard() {
  const plot = smallPlot("Link errors per hour");
  const text = h("div");

  function show(past, figures) {
    const worst = (link) => link.per_hour.at(-1) ?? 0;
    const links = past.links.toSorted((a, b) => worst(b) - worst(a)).slice(0, LINK_TONES.length);
    const name = (link) => `${link.link ? `Link ${link.link}` : "All links"} ${link.counter.replace("crc", "CRC")}`;
    const x = [...new Set(links.flatMap((link) => link.time_s))].sort((a, b) => a - b);
    const series = links.map((link, place) => {
      const rates = new Map(link.time_s.map((timeS, i) => [timeS, link.per_hour[i]]));
      return { tone: LINK_TONES[place], dash: LINK_DASHES[place], values: x.map((s) => rates.get(s) ?? null) };
    });
    const chips = (i) =>
      links.map((link, place) =>
        h("span.chip", h(`i.swatch.${LINK_TONES[place]}`), name(link), i != null && h("b", amount(series[place].values[i]))),
      );
    plot.show({ ...byDay, x, series, resting: chips(null), describe: (i) => [chips(i), day(x[i])] });
    const counts = Object.entries(figures.lifetime?.errors ?? {}).filter(([counter]) => !counter.includes("/"));
    const hasLinks = counts.some(([counter]) => counter.startsWith("nvlink"));
    const others = counts.filter(([counter, errors]) => errors && !counter.startsWith("nvlink"));
    fill(
      text,
      !links.length && h("p.soft", hasLinks ? "No link has had an error." : "This device reports no NVLink counters."),
      others.map(([counter, errors]) => h("p", `${words(counter).replace("Ecc", "ECC")}: ${number(errors)}`)),
    );
  }
  return { element: card("Link errors", "NVLink errors per hour", plot.element, text), show };
}
