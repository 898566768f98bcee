// The forms that change something: cooldowns, maintenance and the token.

import { Refusal, hasToken, noteChange, post, refreshNow, setToken } from "./api.js";
import { fill, h } from "./dom.js";
import { DAY_S, words } from "./format.js";
import { sentence } from "./parts.js";

const JOBS = ["dust", "paste", "audit", "repaste", "cooling", "swap"];
const TOAST_MS = 8000;
let toastTimer;

export function toast(text) {
  const element = document.getElementById("toast");
  fill(element, text);
  element.hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.hidden = true), TOAST_MS);
}

const field = (label, control) => h("label.field", h("span", label), control);
const select = (name, options, current) =>
  h("select", { name }, options.map(([value, text]) => h("option", { value, selected: value === current }, text)));
const tokenInput = (required) =>
  h("input", { name: "token", type: "password", autocomplete: "off", pattern: "[ -~]+", required });

/** `send(values)` makes the change, and returns a sentence on what was done. */
function openForm(title, intro, fields, verb, send, onRefusal = () => {}) {
  const problem = h("p.problem", { role: "alert" });
  const token = field("Token that may make changes", tokenInput(false));
  token.hidden = true;
  const submit = h("button.primary", verb);
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const form = h("form", { onsubmit }, h("h2", title), h("p.soft", intro), fields, token, problem, h("footer", cancel, submit));
  const dialog = document.body.appendChild(h("dialog", { "aria-label": title }, form));
  dialog.addEventListener("close", () => dialog.remove());
  dialog.showModal();

  async function onsubmit(event) {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(form));
    submit.disabled = true;
    try {
      toast(await send(values, values.token.trim() || undefined));
      if (values.token.trim()) setToken(values.token.trim());
      dialog.close();
      noteChange();
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      fill(problem, sentence(error.message));
      if (error.status === 401 || (error.status === 403 && hasToken())) token.hidden = false;
      onRefusal(error);
    } finally {
      submit.disabled = false;
    }
  }
}

function whichDevice(device) {
  const input = h("input", { name: "device", required: true, placeholder: "HOST/gpu3, or its UUID" });
  return !device && field("GPU", input);
}

export function startCooldown(device) {
  const force = h("label.check", { hidden: true }, h("input", { type: "checkbox", name: "force" }), "Start it all the same");
  const fields = [
    whichDevice(device),
    field("For", select("duration_s", [[60, "1 minute"], [300, "5 minutes"], [900, "15 minutes"], [3600, "1 hour"]], 300)),
    field("Load", select("share", [[0.5, "Half of its usual load"], [0.25, "A quarter"], [0, "No new requests"]])),
    field("Note", h("input", { name: "note", maxlength: 500 })),
    force,
  ];
  const send = async (values, token) => {
    const numbers = { duration_s: Number(values.duration_s), share: Number(values.share) };
    const body = { device: device?.id ?? values.device.trim(), note: values.note, force: "force" in values };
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

/** For a device, a host, or with neither, a host that the form asks for. */
export function recordMaintenance({ device, host, job }) {
  const scopes = [device && ["device", `Only ${device.label}`], host && ["host", `Every GPU in ${host}`]];
  const fields = [
    field("Job", select("job", JOBS.map((each) => [each, words(each)]), job)),
    device || host
      ? field("Done on", select("scope", scopes.filter(Boolean)))
      : field("Host", h("input", { name: "host", required: true })),
    field("When (empty for now)", h("input", { name: "time", type: "datetime-local" })),
    field("Note", h("input", { name: "note", maxlength: 500 })),
  ];
  const send = async (values, token) => {
    const where = values.scope === "device" ? { device: device.id } : { host: host ?? values.host.trim() };
    const when = values.time ? { time_s: new Date(values.time).getTime() / 1000 } : {};
    await post("v1/maintenance", { job: values.job, note: values.note, ...where, ...when }, token);
    return `${words(values.job)} recorded.`;
  };
  openForm("Record maintenance", "Its findings are under verification until the next days show what it gained.", fields, "Record", send);
}

export function voidMaintenance(job) {
  const send = async (_, token) => (await post(`v1/maintenance/${job.id}/void`, {}, token)) && "The record was voided.";
  openForm(`Void this record: ${words(job.job).toLowerCase()}`, "It then counts for nothing, as if it had never been made.", [], "Void", send);
}

function decideOn(incident, action, verb, intro) {
  const spans = [[1, "A day"], [7, "A week"], [30, "30 days"], [90, "90 days"]];
  const fields = [action === "silence" && field("For", select("days", spans, 7)), field("Note", h("input", { name: "note", maxlength: 500 }))];
  const send = async (values, token) => {
    const until = values.days ? { until_s: Date.now() / 1000 + values.days * DAY_S } : {};
    const { title, state } = await post(`v1/incidents/${incident.id}/${action}`, { note: values.note, ...until }, token);
    return `${title} is now ${state}.`;
  };
  return h("button.quiet", { onclick: () => openForm(incident.title, intro, fields, verb, send) }, `${verb}…`);
}

export function incidentButtons(incident) {
  if (incident.state !== "open") return h(".controls", decideOn(incident, "reopen", "Reopen", "It raises alerts and notices again."));
  return h(".controls",
    decideOn(incident, "ack", "Acknowledge", "It raises no alert until it ends and returns, or gets clearly worse."),
    decideOn(incident, "silence", "Silence", "It raises no alert until its silence ends, or it gets clearly worse."));
}

export function tokenForm() {
  const onsubmit = (event) => {
    event.preventDefault();
    setToken(new FormData(event.target).get("token").trim());
    event.target.reset();
    refreshNow();
  };
  const problem = h("p.problem", { role: "alert" });
  const element = h(
    "form.card.sign-in",
    { onsubmit },
    h("h1", "This ledger needs its token"),
    h("p.soft", "It is the server’s ", h("code", "THERMOLEDGER_TOKEN"), ", or its read-only token. It is kept until this tab closes."),
    field("Token", tokenInput(true)),
    problem,
    h("button.primary", "Open"),
  );
  return { element, refused: () => fill(problem, hasToken() && "The server refused that token.") };
}
