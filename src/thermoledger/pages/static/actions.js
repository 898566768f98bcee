// What guards, gates, cooldowns and routers did, why, and at what cost.

import { get, paced } from "./api.js";
import { choose, chosenOf, pageOf, pager, segments, selectBox } from "./choices.js";
import { endCooldown, recordMaintenance, startCooldown } from "./dialogs.js";
import { fill, h } from "./dom.js";
import { DAY_S, HOUR_S } from "./format.js";
import { empty } from "./parts.js";
import { ACTION_KINDS, actionList, timeline } from "./timeline.js";

const SPANS = [[600, "10 min"], [HOUR_S, "1 h"], [DAY_S, "24 h"], [7 * DAY_S, "7 d"], [30 * DAY_S, "30 d"], [90 * DAY_S, "90 d"]];
const KINDS = [["", "Every kind"], ...ACTION_KINDS];
const PAGE_SIZE = 50;

export function actionsView() {
  const [controls, body] = [h(".toolbar"), h(".stack")];
  const heading = h(
    "header.heading.split",
    h("div", h("h1", "What was done"), h("p.soft", "Each action with its reason and its cost.")),
    h(".controls",
      h("button", { onclick: () => startCooldown() }, "Cool down…"),
      h("button", { onclick: () => recordMaintenance({}) }, "Record maintenance…")),
  );
  const pace = paced();
  let usualS, found;

  async function refresh() {
    let spanS = chosenOf("span", SPANS, usualS ?? HOUR_S);
    await pace(spanS, Math.min(30, spanS / 2000), async () => {
      found = await get("ui/actions", { span_s: spanS });
      // It opens on the last hour, unless that shows nothing, or little but its last minutes.
      if (!usualS && !chosenOf("span", SPANS, null)) {
        for (const otherS of isYoung(found) ? [600] : [DAY_S, 30 * DAY_S]) {
          if (otherS < spanS || isEmpty(found)) found = await get("ui/actions", { span_s: (spanS = otherS) });
        }
      }
      usualS ??= spanS;
    });
    const kind = chosenOf("kind", KINDS);
    fill(controls, segments("Period", SPANS, spanS, (span) => choose({ span })), selectBox("Kind", "kind", KINDS));
    const actions = ofKind(found.actions);
    const traffic = trafficOfKind(found.traffic);
    const cut = ACTION_KINDS.filter(([each]) => found.cut_kinds.includes(each) && (!kind || each === kind));
    fill(body, actions.length || traffic.length ? cards({ ...found, actions, traffic }, cut) : h(".card", nothing(kind)));
  }
  return { title: "Actions", element: h("div", heading, controls, body), refresh };
}

const isEmpty = ({ actions, traffic }) => !ofKind(actions).length && !trafficOfKind(traffic).length;
const trafficOfKind = (traffic) => (["", "traffic"].includes(chosenOf("kind", KINDS)) ? traffic : []);
const ofKind = (actions, kind = chosenOf("kind", KINDS)) => actions.filter((action) => !kind || action.kind === kind);

function isYoung(found) {
  const startedLately = (action) => action.start_s > found.end_s - 600;
  const routedLately = ({ shares }) => shares.slice(0, -shares.length / 6).every((share) => share == null);
  return !isEmpty(found) && found.actions.every(startedLately) && found.traffic.every(routedLately);
}

function cards(found, cut) {
  const [page, shown] = pageOf(found.actions, PAGE_SIZE);
  const ender = (action) =>
    action.kind === "cooldown" && action.end_s == null && action.id &&
    h("p", h("button", { onclick: () => endCooldown(action) }, "End cooldown…"));
  return [
    h("section.card", { "aria-label": "Timeline" }, timeline(found),
      cut.map(([, name]) => h("p.readout", `${name}: only the newest are shown. Choose a shorter period, or open a device.`))),
    found.actions.length > 0 && h("section.card", { "aria-label": "Actions" },
      actionList(shown, true, ender)),
    pager(page, PAGE_SIZE, found.actions.length),
  ];
}

function nothing(kind) {
  const address = location.origin + location.pathname.replace(/\/$/, "");
  return empty(
    kind ? "Nothing of this kind was done in this period" : "Nothing was done in this period",
    "Cooldowns and maintenance appear here by themselves.",
    `To see a guard or a router, start it with \`--ledger ${address}\`.`,
  );
}
