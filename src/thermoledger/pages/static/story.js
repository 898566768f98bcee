// The sentences that put a device's present beside its history.

import { h } from "./dom.js";
import { DAY_S, ago, celsius, duration, moment, percent, uncapitalised } from "./format.js";

export const windowWords = (state) => `last ${duration(state.window_s)}`;
export const periodWords = (row, state) => (row.whole_history ? "in all its history" : `in the ${windowWords(state)}`);
export const nowValue = (row) => (row.silent ? "–" : celsius(row.now_c));

export function lastRead(row) {
  if (row.age_s == null) return "never read";
  return row.age_s > 30 * DAY_S ? `last read ${moment(row.last_seen_s, "year day").replaceAll(" ", "\u00a0")}` : `last read ${ago(row.age_s)}`;
}

/** What is being done or was last done; null if nothing. */
export function doneWords({ cooldown, done, traffic }, nowS, inFull = false) {
  const parts = [];
  if (cooldown) {
    const load = cooldown.share ? `at ${percent(cooldown.share)} load` : "with no new requests";
    parts.push(h("b.cooling", `Cooling down ${load}, ${duration(Math.max(1, cooldown.ends_s - nowS))} left. `));
  } else if (done) {
    const when = done.end_s == null ? `since ${moment(done.start_s)}` : ago(nowS - done.end_s);
    const cost = done.cost && `Cost: ${uncapitalised(done.cost)}.`;
    const detail = done.kind === "guard" ? cost : done.outcome;
    parts.push(`${done.title}, ${when}. `, inFull && `${detail ?? done.reason} `);
  }
  if (done?.failed?.length) parts.push(h("b.failed", `${done.failed.join(" ")} `));
  if (traffic && traffic.share < 0.8 * traffic.even) {
    parts.push(`The router sends it ${percent(traffic.share)} of the traffic, not an even ${percent(traffic.even)}.`);
  }
  return parts.length ? parts : null;
}
