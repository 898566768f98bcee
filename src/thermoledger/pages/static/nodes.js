// The first view's incidents, gathered by the node or the place that someone has to visit.

import { deviceLink, pager } from "./choices.js";
import { incidentButtons } from "./dialogs.js";
import { h } from "./dom.js";
import { count, number, shortener, words } from "./format.js";
import { incidentEntry } from "./incidents.js";
import { card } from "./parts.js";

/** `hasFindings` says that incidents are sure to come, while the server is still working them out. */
export function nodesCard({ assessed, count: total, open_count: open, nodes, page, size, matched }, hasFindings) {
  if (!assessed) return hasFindings && card("Incidents", null, h("p.soft", "Working them out from the findings…"));
  if (!total) return null;
  const short = shortener(nodes.map((node) => node.name));
  const node = ({ name, incidents }) =>
    h(".node", { role: "group", "aria-label": name, "data-key": name },
      h("h3", { title: name }, isOnNode(incidents[0]) ? short(name) : name),
      h("div", incidents.map(entry)));
  const note = `${number(open)} open${total > open ? ` and ${number(total - open)} set aside` : ""}, in ${count(matched, "place")}`;
  return card("Incidents", note, nodes.map(node), pager(page, size, matched, "nodes", "Pages of incidents"));
}

function entry(incident, place) {
  const folded = incident.state !== "open" || (place > 0 && incident.severity !== "critical");
  return incidentEntry(incident, heading(incident), { controls: incidentButtons(incident), folded });
}

const isOnNode = ({ scope }) => scope === "gpu" || scope === "host";

/** The node is named beside it, so this says only which of its GPUs. */
function heading({ kind, scope, place, hosts, device_ids: ids }) {
  if (scope === "gpu") return deviceLink(ids[0], `${words(kind)} on ${place.split("/").at(-1)}`);
  const text = `${words(kind)} on ${count(ids.length, "GPU")}`;
  const query = scope === "host" ? hosts[0] : place.replace(/^\S+ /, "");
  return query && scope !== "fleet" ? h("a.name", { href: `#/racks?${new URLSearchParams({ q: query })}` }, text) : text;
}
