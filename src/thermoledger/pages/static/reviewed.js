// A period's review, as the dashboard and the report show it.

import { h } from "./dom.js";
import { amount, number } from "./format.js";
import { card, prose, table } from "./parts.js";

/** `links` may make links of the names of hosts and GPUs. */
export function reviewCards({ cost, change, nodes, jobs, jobs_words: jobsWords }, links = { host: (host) => host, gpu: (_, label) => label }) {
  const node = ({ host, faults, lost_gpu_hours: lost }) =>
    h("article.incident", { "data-state": "open" },
      h("div",
        h("h3", host ? links.host(host) : "This host"),
        faults.map(({ title, reason, next_step: nextStep }) =>
          h("p", title && h("b", `${title}. `), reason, " ", h("span.soft", prose(nextStep)))),
        lost > 0 && h("p.soft", h("small", `${amount(lost)} GPU-hours lost`))));
  const jobColumns = [
    ["Job", (job) => job.name],
    ["Slowest GPU", (job) => links.gpu(job.slowest_id, job.slowest)],
    ["GPUs", (job) => number(job.gpu_count), "num"],
    ["GPU-hours", (job) => amount(job.gpu_hours), "num"],
    ["Lost", (job) => amount(job.lost_gpu_hours), "num"],
    ["Waited, estimate", (job) => amount(job.estimated_waited_gpu_hours), "num"],
  ];
  return [
    card("What heat cost", null, h("p", cost.join(" ")), h("p.soft", change)),
    card("Nodes to open", null, nodes.length ? nodes.map(node) : h("p.soft", "None.")),
    card("Jobs", null, h("p.soft", jobsWords), jobs.length > 0 && table("Jobs that heat hit", jobColumns, jobs)),
  ];
}
