// The jobs that are due, and what those that were done gained.

import { get, paced } from "./api.js";
import { choose, chosen, chosenPage, deviceLink, pageOf, pager } from "./choices.js";
import { namesOf, recordMaintenance, voidMaintenance } from "./dialogs.js";
import { fill, h } from "./dom.js";
import { count, moment, number, words } from "./format.js";
import { card, empty, sentence, table } from "./parts.js";

const PAGE_SIZE = 15;
const MOST_LINKED = 4;

// A job that was done long ago is on a later page, so the list turns to it.
const onRecorded = (job) => choose({ job, done: null, page: chosenPage() || null });

export function maintenanceView() {
  const body = h(".stack.records");
  const heading = h(
    "header.heading.split",
    h("div", h("h1", "Maintenance"), h("p.soft", "Jobs come due by the calendar, or sooner on evidence.")),
    h("button", { onclick: () => recordMaintenance({ onRecorded }) }, "Record maintenance…"),
  );
  const pace = paced();
  let due = [], page, dueShown, done;

  async function refresh(state) {
    const asked = { page: chosenPage("done"), job: chosen("job") };
    await pace(JSON.stringify([asked, chosenPage()]), state.gpu_count > 100 || due.length ? 15 : 0, async () => {
      [{ due }, done] = await Promise.all([get("v1/maintenance"), get("ui/jobs", asked)]);
      const [dueAt, onPage] = pageOf(due, PAGE_SIZE);
      const named = async (job) => ({ ...job, gpus: await namesOf(job.device_ids) });
      [page, dueShown] = [dueAt, await Promise.all(onPage.map(named))];
    });
    fill(
      body,
      card("Due", null,
        due.length ? dueTable(dueShown) : empty("No job is planned yet", "Jobs appear once a GPU has readings."),
        pager(page, PAGE_SIZE, due.length, "page", "Pages of jobs due")),
      card("Done", null,
        done.matched ? doneTable(done.jobs, asked.job) : empty("No job is recorded", "Record one when it is done, and the next days show what it gained."),
        pager(done.page, done.size, done.matched, "done", "Pages of jobs done")),
    );
    if (asked.job && asked.job === chosen("job")) {
      body.querySelector(".recorded")?.scrollIntoView({ block: "center" });
      choose({ job: null, done: done.page || null, page: page || null });
    }
  }
  return { title: "Maintenance", element: h("div", heading, body), refresh };
}

function links(gpus) {
  const more = gpus.length > MOST_LINKED && ` and ${gpus.length - MOST_LINKED} more`;
  return [gpus.slice(0, MOST_LINKED).map(({ id, label }, place) => [place > 0 && ", ", deviceLink(id, label)]), more];
}

function dueTable(due) {
  const when = (job) => {
    if (job.evidence) return h("span.badge.attention", "Now");
    return job.overdue ? h("span.badge.warm", "Overdue") : moment(job.due_s, "year day");
  };
  const record = ({ host, gpus, job }) =>
    h("button.quiet", { "data-key": `${job} ${host}`, onclick: () => recordMaintenance({ host, gpus, job, onRecorded }) }, "Record…");
  const columns = [
    ["Due", when, "when"],
    ["Where", (job) => (job.gpus.length === 1 ? links(job.gpus) : (job.host ?? "No host")), "wraps"],
    ["Job", (job) => words(job.job)],
    ["Because", (job) => (job.gpus.length > 1 ? ["Findings on ", links(job.gpus)] : sentence(job.reason)), "soft wraps wide-only"],
    ["", record, "num"],
  ];
  return table("Jobs that are due", columns, due);
}

function doneTable(done, recordedId) {
  const gain = ({ gains, job }) => {
    if (!gains.length && job === "swap") return h("span.soft", "The card was retired");
    if (!gains.length) return h("span.soft", "Needs a day of load on each side");
    const meanK = gains.reduce((sum, each) => sum + each.cooler_k, 0) / gains.length;
    return `${number(Math.abs(meanK), 1, "K")} ${meanK < 0 ? "warmer" : "cooler"} at matched power`;
  };
  const gpusOf = (job) => job.device_ids.map((id) => ({ id, label: job.names[id] ?? id }));
  const isWhole = (job) => job.whole_host && job.device_ids.length > 1;
  const where = (job) =>
    isWhole(job) ? `${job.host ?? "No host"}, all ${count(job.device_ids.length, "GPU")}` : gpusOf(job).map((gpu) => gpu.label).join(", ");
  const what = (job) => [
    h("span", { class: job.id === recordedId && "recorded" }, words(job.job)),
    job.note && h("small.soft", job.note),
    h("small.narrow-only", gain(job)),
  ];
  const columns = [
    ["When", (job) => moment(job.time_s, "year day"), "when"],
    ["Where", (job) => (isWhole(job) ? where(job) : links(gpusOf(job))), "wraps"],
    ["Job", what, "wraps noted"],
    ["Gain", gain, "wide-only"],
    ["", (job) => h("button.quiet", { "data-key": job.id, onclick: () => voidMaintenance(job, where(job)) }, "Void…"), "num"],
  ];
  return table("Jobs that were done", columns, done);
}
