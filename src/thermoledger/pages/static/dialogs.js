// The dialogs that change something: cooldowns, maintenance and incidents.

import { get, post } from "./api.js";
import { fill, h } from "./dom.js";
import { FINDING_JOBS } from "./findings.js";
import { DAY_S, celsius, count, duration, moment, percent, words } from "./format.js";
import { field, noteField, openForm, picker, select } from "./forms.js";

const JOBS = ["dust", "paste", "audit", "repaste", "cooling", "swap"];
const MOST_NAMED = 64;

/** Short names by id. An id stands for itself if the server does not answer. */
export async function namesOf(ids) {
  const asked = ids.slice(0, MOST_NAMED);
  const known = asked.length ? await get("ui/names", { id: asked }).catch(() => ({})) : {};
  return asked.map((id) => ({ id, label: known[id] ?? id }));
}

/** The cooldowns that count toward the limit on how many may run at once. */
function underWay() {
  const element = h("div.under-way");
  const show = async ({ cooldowns, at_s: nowS }) => {
    const names = await namesOf(cooldowns.map((each) => each.id));
    const state = (each) =>
      each.state === "cooling"
        ? `is cooling down, ${duration(Math.max(1, each.ends_s - nowS))} left`
        : `is ramping back, at ${percent(each.share)} of its load`;
    fill(element, names.length > 0 && h("small.soft", "Counting toward the limit on cooldowns at once"),
      names.map(({ label }, place) => h("p", h("b", label), ` ${state(cooldowns[place])}.`)));
  };
  get("v1/cooldowns", { limit: 1 }).then(show, (error) => fill(element, `Other cooldowns are unknown: ${error.message}.`));
  return element;
}

export function startCooldown(device) {
  const force = h("label.check", { hidden: true }, h("input", { type: "checkbox", name: "force" }), "Start it all the same");
  const offer = (rows) => rows.map((row) => [row.id, `${row.label}, ${row.silent ? "not reporting" : celsius(row.now_c)}`]);
  const fields = [
    underWay(),
    !device && picker("GPU", "device", null, offer),
    field("For", select("duration_s", [[60, "1 minute"], [300, "5 minutes"], [900, "15 minutes"], [3600, "1 hour"]], 300)),
    field("Load", select("share", [[0.5, "Half of its usual load"], [0.25, "A quarter"], [0, "No new requests"]])),
    noteField(),
    force,
  ];
  const send = async (values, token) => {
    const numbers = { duration_s: Number(values.duration_s), share: Number(values.share) };
    const body = { device: device?.id ?? values.device, note: values.note, force: "force" in values };
    return (await post("v1/cooldowns", { ...body, ...numbers }, token)).reason;
  };
  const intro = "Routers that follow this ledger send it fewer new requests. Running requests are left alone.";
  const offerForce = (refusal) => (force.hidden &&= !refusal.message.includes("force"));
  openForm(`Cool down ${device?.label ?? "a GPU"}`, intro, fields, "Start cooldown", send, offerForce);
}

export function endCooldown(device) {
  const send = async (_, token) => (await post("v1/cooldowns/end", { device: device.id }, token)).reason;
  openForm(`End the cooldown of ${device.label}`, "Its load comes back gradually.", [], "End cooldown", send);
}

export function cooldownButton(row, state) {
  if (row.cooldown) return h("button", { onclick: () => endCooldown(row) }, "End cooldown…");
  // A cooldown moves load, which takes another GPU to move it to.
  return !row.silent && state.gpu_count > 1 && h("button", { onclick: () => startCooldown(row) }, "Cool down…");
}

// An option's value lists the places to record a job on, as the server takes them.
const onGpu = ({ id }, text) => [JSON.stringify([{ device: id }]), text];
const onHosts = (hosts, text) => [JSON.stringify(hosts.map((host) => ({ host }))), text];
const onHost = (host) => onHosts([host], `Every GPU in ${host}`);

/** One GPU comes before its host, and several after it. */
function placesAmong(gpus, host) {
  const own = gpus.map((gpu) => onGpu(gpu, `Only ${gpu.label}`));
  const whole = host ? [onHost(host)] : [];
  return own.length === 1 ? [...own, ...whole] : [...whole, ...own];
}

function anyPlace(rows) {
  return [...Map.groupBy(rows, (row) => row.host)].flatMap(([host, own]) => [
    ...(host && rows.length > 1 ? [onHost(host)] : []),
    ...own.map((row) => onGpu(row, row.label)),
  ]);
}

/** With no `places`, the form offers every host and GPU. */
function recordOn(title, places, job, onRecorded = () => {}) {
  const fields = [
    field("Job", select("job", [...(job ? [] : [["", "Choose…"]]), ...JOBS.map((each) => [each, words(each)])], job)),
    places.length ? field("Done on", select("places", places)) : picker("Done on", "places", "name", anyPlace),
    field("When (empty for now)", h("input", { name: "time", type: "datetime-local" })),
    noteField(),
  ];
  const send = async (values, token) => {
    const when = values.time ? { time_s: new Date(values.time).getTime() / 1000 } : {};
    let recorded;
    for (const where of JSON.parse(values.places)) {
      recorded = await post("v1/maintenance", { job: values.job, note: values.note, ...where, ...when }, token);
    }
    onRecorded(recorded.id);
    return `${words(values.job)} recorded.`;
  };
  openForm(title, "Its findings are under verification until the next days show what it gained.", fields, "Record", send);
}

/** For a device, some `gpus` of a host, a whole host, or with none of these a place that the form asks for. */
export function recordMaintenance({ device, gpus = device ? [device] : [], host, job = JOBS[0], onRecorded }) {
  recordOn("Record maintenance", placesAmong(gpus, host), job, onRecorded);
}

async function recordRepair({ title, kind, cause, hosts, device_ids: ids }) {
  const places = hosts.length > 1
    ? [onHosts(hosts, `Every GPU in its ${count(hosts.length, "host")}`), ...hosts.map(onHost)]
    : placesAmong(await namesOf(ids), hosts[0]);
  const job = FINDING_JOBS[kind]?.[cause];
  recordOn(`Record a repair of ${title}`, places, job === "paste" ? "repaste" : job);
}

export function voidMaintenance(job, where) {
  const send = async (_, token) => (await post(`v1/maintenance/${job.id}/void`, {}, token)) && "The record was voided.";
  const which = `${words(job.job)} on ${where}, ${moment(job.time_s, "year day time")}.`;
  openForm("Void this record", `${which} It then counts for nothing, as if it had never been made.`, [], "Void", send);
}

function decideOn(incident, action, verb, intro) {
  const spans = [[1, "A day"], [7, "A week"], [30, "30 days"], [90, "90 days"]];
  const fields = () => [action === "silence" && field("For", select("days", spans, 7)), noteField()];
  const send = async (values, token) => {
    const until = values.days ? { until_s: Date.now() / 1000 + values.days * DAY_S } : {};
    const { title, state } = await post(`v1/incidents/${incident.id}/${action}`, { note: values.note, ...until }, token);
    return `${title} is now ${state}.`;
  };
  return h("button.quiet", { onclick: () => openForm(incident.title, intro, fields(), verb, send) }, `${verb}…`);
}

export function incidentButtons(incident) {
  const decisions = incident.state === "open"
    ? [
        decideOn(incident, "ack", "Acknowledge", "It raises no alert until it ends and returns, or gets clearly worse."),
        decideOn(incident, "silence", "Silence", "It raises no alert until its silence ends, or it gets clearly worse."),
      ]
    : decideOn(incident, "reopen", "Reopen", "It raises alerts and notices again.");
  // No job that can be recorded is done on a power supply.
  const repair = incident.kind !== "power_brake" && h("button.quiet", { onclick: () => recordRepair(incident) }, "Record a repair…");
  return h(".controls", decisions, repair);
}
