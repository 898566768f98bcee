// Incidents, as the dashboard and the report list them.

import { h } from "./dom.js";
import { amount, count, moment } from "./format.js";
import { card, prose } from "./parts.js";

const BADGES = { critical: ["critical", "Critical"], warning: ["attention", "Warning"], info: ["warm", "Info"] };

/** `total` counts those that are not listed too. */
export function incidentsCard(incidents, total, { dated = true } = {}) {
  const note = total > incidents.length ? `The first ${incidents.length} of ${count(total, "incident")}` : "Most pressing first";
  return card("Incidents", note, incidents.map((incident) => incidentEntry(incident, incident.title, { dated })));
}

/** A `folded` one keeps its reason and its next step behind its last line. */
export function incidentEntry(incident, heading, { controls, dated = true, folded = false }) {
  const [tone, severity] = BADGES[incident.severity];
  const story = [
    h("p", incident.reopened && h("b", `${incident.reopened} `), incident.reason),
    h("p", h("b", "Next: "), prose(incident.next_step)),
  ];
  const last = h("small.soft", standing(incident, dated));
  return h("article.incident", { "data-state": incident.state, "data-key": incident.id, "data-folded": folded },
    h("div", h("h3", h(`span.badge.${tone}`, severity), heading), folded ? h("details", h("summary", last), story) : [story, h("p", last)]),
    controls);
}

function standing(incident, dated) {
  const state = {
    acknowledged: "Acknowledged",
    verifying: "Under verification",
    silenced: incident.silenced_until_s && `Silenced until ${moment(incident.silenced_until_s, "year day time")}`,
  };
  return [
    state[incident.state],
    incident.note && `“${incident.note}”`,
    dated && incident.since_s && `since ${moment(incident.since_s, "year day")}`,
    incident.lost_gpu_hours_per_day >= 0.1 && `about ${amount(incident.lost_gpu_hours_per_day)} GPU-hours a day`,
    `${incident.confidence} confidence`,
    incident.id,
  ].filter(Boolean).join(" · ");
}
