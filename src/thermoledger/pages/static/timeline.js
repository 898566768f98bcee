// Actions and traffic shares on one time axis, and the same actions as a list.

import { deviceLink } from "./choices.js";
import { h } from "./dom.js";
import { celsius, count, duration, moment, percent } from "./format.js";
import { lane, scaleKey, shade, timeAxis } from "./heat.js";

export const ACTION_KINDS = [
  ["guard", "Guard"],
  ["ceiling", "Ceilings"],
  ["heat_wait", "Heat waits"],
  ["cooldown", "Cooldowns"],
  ["traffic", "Routing"],
  ["cluster", "Scheduler"],
  ["incident", "Incidents"],
  ["maintenance", "Maintenance"],
];
// As multiples of an even share.
const SHARE_EDGES = [0.25, 0.5, 0.8, 1.25, 1.5, 2];

// These kinds' own names mean other things in the style sheets.
const TONES = { ceiling: "inlet", incident: "hotspot" };
const toneOf = (kind) => TONES[kind] ?? kind;

const named = (item) => (item.id ? deviceLink(item.id, item.label) : h("span.name", item.label));
const anchor = (action) => `${action.kind} ${action.start_s} ${action.host ?? action.label}`;

function reveal(action) {
  const item = [...document.querySelectorAll(".action")].find((each) => each.dataset.key === anchor(action));
  item?.scrollIntoView({ block: "center" });
  item?.focus({ preventScroll: true });
}

export function timeline({ start_s: startS, end_s: endS, actions, traffic, backend_count: backends }) {
  const position = (timeS) => (100 * (Math.max(timeS, startS) - startS)) / (endS - startS);
  const actionLanes = ACTION_KINDS.map(([kind, name]) => {
    const own = actions.filter((action) => action.kind === kind);
    const bars = own.map((action) => {
      const [left, right] = [position(action.start_s), position(action.end_s ?? endS)];
      const label = `${action.title}, ${action.label}, ${moment(action.start_s)}: ${action.reason}`;
      const style = { left: `min(${left.toFixed(2)}%, 100% - 5px)`, width: `${(right - left).toFixed(2)}%` };
      // The list below has each of them for the keyboard.
      return h(`button.bar.${toneOf(kind)}`, { style, tabindex: -1, title: label, "aria-label": label, onclick: () => reveal(action) });
    });
    return own.length > 0 && lane(name, h(".track", bars), own.length);
  });
  const trafficLanes = traffic.map((backend) => {
    const known = backend.shares.filter((share) => share != null);
    const mean = percent(known.length ? known.reduce((a, b) => a + b) / known.length : null);
    const cells = backend.shares.map((share) =>
      share == null ? h("i.unknown") : h(`i.${shade(share * backends, SHARE_EDGES, "split")}`, { title: percent(share) }),
    );
    return lane(named(backend), h(".cells", { role: "img", "aria-label": `${mean} of traffic` }, cells), mean);
  });
  const fewest = traffic.length < backends ? `: the ${traffic.length} of ${backends} backends that got least` : "";
  return [
    h(".lanes", actionLanes, traffic.length > 0 && h("h3", `Share of traffic, by prompt size${fewest}`), trafficLanes, timeAxis(startS, endS)),
    traffic.length > 0 && scaleKey("Times an even share", SHARE_EDGES, "split"),
  ];
}

function facts({ done, failed }) {
  const part = (name, lines) => lines.length > 0 && [h("dt", name), h(`dd.${name.toLowerCase()}`, lines.map((line) => h("p", line)))];
  return done.length + failed.length > 0 && h("dl.facts", part("Done", done), part("Failed", failed));
}

/** `extra(action)` may add a control to an item. */
export function actionList(actions, withDevice = true, extra = () => null) {
  const items = actions.map((action) => {
    const lastedS = action.end_s == null ? null : action.end_s - action.start_s;
    const steps = action.steps.map(([timeS, reason]) => h("li", h("time", moment(timeS, "time second")), " ", reason));
    return h(
      "li.action",
      { tabindex: -1, "data-key": anchor(action) },
      h("div", h("time", moment(action.start_s)), h("small", lastedS == null ? "still going" : lastedS > 0 && duration(lastedS))),
      h("div", h("b", h(`i.swatch.${toneOf(action.kind)}`), action.title), withDevice && h("small", named(action))),
      h("div",
        h("p", action.reason),
        facts(action),
        action.outcome && h("p.soft", action.outcome),
        steps.length > 0 && h("details", { "data-key": "steps" }, h("summary", count(steps.length, "step")), h("ul", steps))),
      h("div",
        action.peak_c != null && h("p.peak", h("small", "Peak, any sensor"), !action.peak_is_final && "At least ", celsius(action.peak_c)),
        action.cost && h("p.cost", h("small", "Cost"), action.cost),
        extra(action)),
    );
  });
  return h("ol.actions", items);
}
