// The jobs that are due, and what those that were done gained.

import { get, paced } from "./api.js";
import { chosenPage, deviceAddress, pager } from "./choices.js";
import { recordMaintenance, voidMaintenance } from "./dialogs.js";
import { fill, h } from "./dom.js";
import { count, moment, number, words } from "./format.js";
import { card, empty, sentence, table } from "./parts.js";

const PAGE_SIZE = 15;

export function maintenanceView() {
  const body = h(".stack");
  const heading = h(
    "header.heading.split",
    h("div", h("h1", "Maintenance"), h("p.soft", "Jobs come due by the calendar, or sooner on evidence.")),
    h("button", { onclick: () => recordMaintenance({}) }, "Record maintenance…"),
  );
  const pace = paced();
  let calendar;

  async function refresh(state) {
    await pace("", state.gpu_count > 100 || calendar?.due.length ? 15 : 0, async () => (calendar = await get("v1/maintenance")));
    const { due, done } = calendar;
    const page = Math.min(chosenPage(), Math.max(0, Math.ceil(due.length / PAGE_SIZE) - 1));
    fill(
      body,
      card("Due", null,
        due.length ? dueTable(due.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE)) : empty("No job is planned yet", "Jobs appear once a GPU has readings."),
        pager(page, PAGE_SIZE, due.length)),
      card("Done", null,
        done.length ? doneTable(done) : empty("No job is recorded", "Record one when it is done, and the next days show what it gained.")),
    );
  }
  return { title: "Maintenance", element: h("div", heading, body), refresh };
}

function dueTable(due) {
  const when = (job) => {
    if (job.evidence) return h("span.badge.attention", "Now");
    return job.overdue ? h("span.badge.warm", "Overdue") : moment(job.due_s, "year day");
  };
  const record = (job) =>
    job.host != null && h("button.quiet", { onclick: () => recordMaintenance({ host: job.host, job: job.job }) }, "Record…");
  const because = (job) => (job.device_ids.length ? h("a", { href: deviceAddress(job.device_ids[0]) }, sentence(job.reason)) : sentence(job.reason));
  const columns = [
    ["Due", when, "tight"],
    ["Host", (job) => job.host ?? "No host"],
    ["Job", (job) => words(job.job)],
    ["Because", because, "soft wide-only"],
    ["", record, "num"],
  ];
  return table("Jobs that are due", columns, due);
}

function doneTable(done) {
  const gain = ({ gains, job }) => {
    if (!gains.length && job === "swap") return h("span.soft", "The card was retired");
    if (!gains.length) return h("span.soft", "Needs a day of load on each side");
    const meanK = gains.reduce((sum, each) => sum + each.cooler_k, 0) / gains.length;
    return `${number(Math.abs(meanK), 1, "K")} ${meanK < 0 ? "warmer" : "cooler"} at matched power`;
  };
  const columns = [
    ["When", (job) => moment(job.time_s, "year day"), "tight"],
    ["Where", (job) => `${job.host ?? "No host"}, ${count(job.device_ids.length, "GPU")}`],
    ["Job", (job) => [words(job.job), job.note && h("div.soft", h("small", job.note))]],
    ["Gain", gain],
    ["", (job) => h("button.quiet", { onclick: () => voidMaintenance(job) }, "Void…"), "num"],
  ];
  return table("Jobs that were done", columns, done);
}
