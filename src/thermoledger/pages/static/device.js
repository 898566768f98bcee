// One device. With a single GPU, this is also the first view.

import { get, paced } from "./api.js";
import { boxCards } from "./boxes.js";
import { chosen, deviceAddress, deviceLink } from "./choices.js";
import { cooldownButton, recordMaintenance } from "./dialogs.js";
import { fill, h } from "./dom.js";
import { coverageTable, cyclesCard, findingList, headlineFigures, sensorTable } from "./facts.js";
import { DAY_S, celsius, moment, number, place, wear } from "./format.js";
import { historyPanel } from "./history.js";
import { card, empty, figure, sentence, table, verdictLine } from "./parts.js";
import { resultsCard } from "./results.js";
import { doneWords, lastRead, nowValue, periodWords } from "./story.js";
import { actionList } from "./timeline.js";
import { exposureCard, linksCard, resistanceCard } from "./trends.js";

const SHOWN_DAYS = 90;
const MOST_DAYS = 3660;
const SHOWN_ACTIONS = 8;
const NO_NAME = { row: null, problem: "this address names no device" };

export function deviceView(onlyId) {
  const id = onlyId ?? chosen("id");
  const [heading, summary, sensors, coverage, done, slot] = [h("header.heading.split"), h("div"), h("div"), h("div"), h("div"), h("div")];
  const [history, boxes, results] = [historyPanel(), boxCards(), resultsCard()];
  const [exposure, cycles, resistance, links] = [exposureCard(), cyclesCard("By range, since monitoring began"), resistanceCard(), linksCard()];
  const coverageCard = card("Measured and estimated", "No sensor reads the estimated parts", coverage);
  const pairs = h(".pairs", exposure.element, resistance.element, cycles.element, links.element, coverageCard, card("Sensors", null, sensors));
  const body = h(".stack", { hidden: true }, boxes.element, summary, history.element, pairs, card("Actions", "In the last 30 days", done), results.element, slot);
  const [paceTrends, paceActions] = [paced(), paced()];
  const view = { title: "Device", element: h("div", heading, body), refresh };

  async function refresh(state) {
    const [device] = await Promise.all([id ? get("ui/device", { id }) : NO_NAME, boxes.refresh(state, Boolean(onlyId))]);
    const { row, figures } = device;
    body.hidden = !row;
    if (!row) {
      fill(heading, empty(state.loading ? "Reading the ledger…" : "The ledger has no such device", sentence(device.problem)));
      return;
    }
    view.title = row.label;
    const isGpu = row.kind === "gpu";
    const period = row.whole_history ? figures.lifetime : figures;
    resistance.element.hidden = coverageCard.hidden = !isGpu;
    links.element.hidden = !Object.keys(figures.lifetime?.errors ?? {}).length;
    fill(heading, title(device, isGpu, state));
    fill(summary, summaryCard(device, period, state));
    fill(sensors, sensorTable(period, figures.now));
    fill(coverage, coverageTable(figures));
    await history.refresh(device, state);
    await Promise.all([
      paceTrends(`${figures.model?.resistance_k_per_w} ${row.sensor}`, 30, () => showTrends(device, isGpu)),
      results.refresh(row.id),
      paceActions(JSON.stringify(row.done), 30, async () => {
        const { actions } = await get("ui/actions", { id: row.id, span_s: 30 * DAY_S, traffic: false });
        const none = h("p.soft", "No guard, gate or cooldown has reported acting on it.");
        fill(done, actions.length ? actionList(actions.slice(0, SHOWN_ACTIONS), false) : none);
      }),
    ]);
  }

  async function showTrends({ row, figures }, isGpu) {
    const count = Math.min(MOST_DAYS, SHOWN_DAYS + Math.floor((row.age_s ?? 0) / DAY_S));
    const [{ days }, past] = await Promise.all([
      get("v1/device/days", { id: row.id, count }),
      isGpu && get("v1/diagnosis/device", { id: row.id }),
    ]);
    exposure.show(days, row);
    cycles.show(figures.lifetime?.sensors[row.sensor], figures.fatigue, row.sensor ?? undefined);
    if (!past) return;
    resistance.show(past, figures);
    links.show(past, figures);
    fill(slot, past.occupants.length > 1 && occupantsCard(past.occupants));
  }
  return view;
}

function title({ row, figures, host_id: hostId }, isGpu, state) {
  const identity = figures.identity === "hardware" ? row.id : isGpu && "Known by its slot, for lack of a UUID";
  const job = figures.findings.find((finding) => finding.kind === "maintenance_due")?.cause;
  const record = () => recordMaintenance({ device: isGpu && row, host: row.host, job });
  return [
    h("div", h("h1", row.label), h("p.soft", [row.name, place(row.position), identity].filter(Boolean).join(" · "))),
    h(".controls", hostId && h("a.button", { href: deviceAddress(hostId) }, "Host sensors"),
      isGpu && cooldownButton(row, state), h("button", { onclick: record }, "Record maintenance…")),
  ];
}

const recordHere = ({ kind }) => (kind === "maintenance_due" ? "Once it is done, choose Record maintenance." : null);

function summaryCard({ row, figures }, period, state) {
  const { power_w: powerW, board } = figures.now;
  const beside = [powerW != null && number(powerW, 0, "W"), row.sensor !== "board" && board != null && `board ${celsius(board)}`];
  const done = doneWords(row, state.at_s, true);
  return h(
    "section.card.summary",
    { "data-level": row.level, "data-silent": row.silent },
    h("dl.figures",
      figure("Now", nowValue(row), row.silent ? lastRead(row) : beside.filter(Boolean).join(", ")),
      headlineFigures(row, period, periodWords(row, state))),
    h(".findings",
      verdictLine(row),
      figures.findings.length > 0 && findingList(figures.findings, true, recordHere),
      done && h("article.finding", h("h3", "What was done"), h("p", done))),
  );
}

function occupantsCard(occupants) {
  const columns = [
    ["GPU", (each) => deviceLink(each.device_id, each.device_id)],
    ["From", (each) => moment(each.first_s, "year day")],
    ["To", (each) => moment(each.last_s, "year day")],
    ["Mean", (each) => celsius(each.mean_c), "num"],
    ["Wear", (each) => wear(each.wear_hours), "num"],
    ["Resistance", (each) => number(each.resistance_k_per_w, 3, "K/W"), "num"],
  ];
  return card("This slot", "If each GPU runs hot here, the slot is the cause", table("This slot", columns, occupants));
}
