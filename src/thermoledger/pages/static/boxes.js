// Each of a few machines as a whole: its GPU, its hottest zone, and what its guard is doing.

import { get } from "./api.js";
import { deviceAddress } from "./choices.js";
import { fill, h } from "./dom.js";
import { DAY_S, UNKNOWN, ago, celsius, level, moment, number, shortener } from "./format.js";
import { figure, mark, prose, sentence } from "./parts.js";
import { lastRead } from "./story.js";

const LEVEL_TONES = { critical: "alarm" };
const GUARD_STATES = { normal: ["Normal"], warning: ["Warning", "warm"], critical: ["Critical", "alarm"], blind: ["Blind", "alarm"] };
// The worst first.
const ENGINE_STATES = {
  stop_failed: ["Will not stop", "alarm"],
  start_failed: ["Will not start", "alarm"],
  stopping: ["Stopping", "warm"],
  stopped: ["Stopped", "warm"],
  left_alone: ["Free to run"],
};
const RECENT_POWER_OFF_S = 7 * DAY_S;

export function boxCards() {
  const element = h(".boxes");

  async function refresh(state, isWanted = true) {
    const { boxes } = isWanted && state.has_boxes ? await get("ui/boxes") : { boxes: [] };
    const short = shortener(boxes.map((box) => box.host));
    const rows = boxes.map((box) => boxRow(box, short(box.host) || "This machine", state.at_s));
    fill(element, rows.length > 0 && h("section.card", { "aria-label": "Boxes" }, rows));
  }
  return { element, refresh };
}

function toned(tone, ...parts) {
  const element = figure(...parts);
  if (tone) element.dataset.tone = tone;
  return element;
}

const unknown = (label, note) => toned("quiet", label, "Unknown", note);
const link = (id, text) => h("a", { href: deviceAddress(id) }, text);

function boxRow(box, name, nowS) {
  const { status: last, trouble } = box.guard;
  // What a guard said before it fell silent is history, and only its power-off still holds.
  const status = trouble ? null : last;
  const powerOff = last?.power_off;
  const isRecent = powerOff && nowS - powerOff.time_s < RECENT_POWER_OFF_S;
  const isGuardCalm = !trouble && (!status || (status.state === "normal" && !status.owed.length));
  const notes = [
    status && status.state !== "normal" && h("p", h("b", "Guard: "), sentence(status.reason)),
    isRecent && h("p", h("b", `Power-off at ${moment(powerOff.time_s)}: `), powerOff.reason),
  ];
  const guarded = last
    ? [guardFigure(box.guard, nowS), capFigure(status, box.clock_cap_mhz), engineFigure(status), powerOffFigure(powerOff, isRecent, nowS)]
    : toned("quiet wide", "Guard", "Unknown", prose("For its state, clock cap, engine and last power-off, give the server `--guard URL`."));
  return h(".box", { role: "group", "aria-label": `Box ${name}` },
    h("header",
      h("h2", (isGuardCalm || ["critical", "attention"].includes(box.level)) && mark(box.level), name),
      h("small.soft", box.gpus[0]?.name)),
    h("div", h("dl.figures", gpuFigure(box), zoneFigure(box.zone), guarded), h(".box-notes", notes)));
}

function gpuFigure({ gpus, zone }) {
  if (!gpus.length) return toned("quiet", "GPU", UNKNOWN, "none is read");
  const live = gpus.filter((gpu) => !gpu.silent).toSorted((a, b) => b.now_c - a.now_c);
  if (!live.length) return unknown("GPU", link(gpus[0].id, lastRead(gpus[0])));
  const [hottest, silent] = [live[0], gpus.length - live.length];
  const watts = hottest.power_w != null && `, ${number(hottest.power_w, 0, "W")}`;
  const note = [link(hottest.id, hottest.label.split("/").at(-1)), watts, silent > 0 && `; ${silent} not reporting`];
  // A GPU that shares its board takes the board's verdict, though its own die may be cool.
  const tone = zone?.level !== "critical" && LEVEL_TONES[hottest.level];
  return toned(tone, gpus.length > 1 ? `Hottest of ${gpus.length} GPUs` : "GPU", celsius(hottest.now_c), note);
}

function zoneFigure(zone) {
  if (!zone) return unknown("Hottest zone", "no board sensor");
  return toned(LEVEL_TONES[zone.level], "Hottest zone", celsius(zone.now_c), link(zone.id, zone.name));
}

function guardFigure({ status, trouble, time_s: heardS }, nowS) {
  if (trouble) return toned("alarm", "Guard", "No answer", `last heard ${ago(nowS - heardS)}`);
  const [text, tone] = Object.hasOwn(GUARD_STATES, status.state) ? GUARD_STATES[status.state] : [status.state, "warm"];
  return toned(tone, "Guard", text, status.armed ? "armed" : "not armed");
}

function capFigure(status, readMhz) {
  const capMhz = status?.clock_cap_mhz ?? readMhz;
  if (!status && !capMhz) return unknown("Clock cap");
  const note = status?.ceiling_c != null && `ceiling ${level(status.ceiling_c)}`;
  return capMhz ? figure("Clock cap", number(capMhz, 0, "MHz"), note) : toned("quiet", "Clock cap", "None", note);
}

function engineFigure(status) {
  if (!status) return unknown("Engine");
  // An older guard tells only of those that it has stopped.
  const engines = Object.entries(status.engines ?? Object.fromEntries(status.stopped_engines.map((spec) => [spec, "stopped"])));
  const worst = Object.keys(ENGINE_STATES).find((state) => engines.some(([, own]) => own === state));
  if (!worst) return status.engines && !engines.length ? toned("quiet", "Engine", "None", "none is guarded") : unknown("Engine");
  const [text, tone] = ENGINE_STATES[worst];
  return toned(tone, "Engine", text, engines.filter(([, own]) => own === worst).map(([spec]) => spec).join(", "));
}

function powerOffFigure(powerOff, isRecent, nowS) {
  if (!powerOff) return toned("quiet", "Last power-off", "None noted");
  const note = powerOff.points_to_heat ? "points to heat" : moment(powerOff.time_s);
  return toned(isRecent && powerOff.points_to_heat && "alarm", "Last power-off", ago(nowS - powerOff.time_s), note);
}
