// The first view: the incidents by node, then which GPU needs attention, why, and what was done.

import { get, paced } from "./api.js";
import { boxCards } from "./boxes.js";
import { choose, chosen, chosenOf, chosenPage, deviceAddress, deviceLink, pager, searchBox, segments, selectBox } from "./choices.js";
import { cooldownButton } from "./dialogs.js";
import { fill, h } from "./dom.js";
import { aboveWords, peersFigures } from "./facts.js";
import { celsius, count, duration, minutes, number, place, shortener, uncapitalised, words } from "./format.js";
import { strip } from "./heat.js";
import { latestPeriod, liveBands, usualSpan, wholeLife } from "./history.js";
import { nodesCard } from "./nodes.js";
import { badges, empty, figure, mark, prose, sentence } from "./parts.js";
import { doneWords, lastRead, nowValue, periodWords, windowWords } from "./story.js";

const PAGE_SIZE = 25;
// Fewer GPUs than this need no search.
const TOOLS_FROM = 9;
const SHOWS = [
  ["all", "All"],
  ["critical", "Critical"],
  ["attention", "Need attention"],
  ["unknown", "Unknown"],
  ["warm", "Warm"],
  ["cooling", "Cooling down"],
  ["hosts", "Hosts"],
  ["retired", "Replaced"],
];
const ORDERS = [
  ["attention", "Worst first"],
  ["now", "Hottest now"],
  ["debt", "Most time above"],
  ["wear", "Most wear"],
  ["name", "By name"],
];

export function attentionView() {
  const [heading, shows, selects, list] = [h("header.heading"), h("div"), h(".controls"), h("div")];
  const [incidents, boxes] = [h(".incidents"), boxCards()];
  const search = searchBox("Name, rack or finding");
  const lead = leadCard();
  const tools = h(".toolbar", shows, h(".controls", search, selects));
  const top = h(".stack.top-cards", incidents, lead.element, boxes.element);
  const paceStrips = paced();
  let peaks = {};

  async function refresh(state) {
    const query = { q: chosen("q"), rack: chosen("rack"), show: chosenOf("show", SHOWS), order: chosenOf("order", ORDERS) };
    const [found, byNode] = await Promise.all([
      get("ui/attention", { ...query, page: chosenPage(), size: PAGE_SIZE }),
      get("ui/incidents", { page: chosenPage("nodes") }),
      boxes.refresh(state),
    ]);
    const { counts, rows } = found;
    const isPlain = !query.q && !query.rack && query.show === "all" && query.order === "attention" && !found.page;
    const options = SHOWS.filter(([value]) => counts[value] || value === query.show);
    const racks = [["", "All racks"], ...found.racks.map((rack) => [rack, rack])];
    search.hidden = selects.hidden = counts.all < TOOLS_FROM && isPlain;
    fill(heading, headline(counts, found.kinds, state));
    fill(incidents, nodesCard(byNode, counts.attention > 0));
    // A device that is critical now leads the page, since diagnosis takes longer to name it.
    if (counts.critical) arrange(top, lead.element, incidents, boxes.element);
    else if (counts.attention) arrange(top, incidents, lead.element, boxes.element);
    else arrange(top, incidents, boxes.element, lead.element);
    fill(shows, segments("Show", options.map(([value, text]) => [value, text, h("small", number(counts[value] ?? 0))]),
      query.show, (show) => choose({ show })));
    fill(selects, racks.length > 2 && selectBox("Rack", "rack", racks), selectBox("Order", "order", ORDERS));
    const showList = () => fill(list, deviceList(rows, peaks, state), pager(found.page, PAGE_SIZE, found.matched));
    showList();
    const ids = rows.map((row) => row.id);
    await Promise.all([
      // The card stays while the list is narrowed, so that the controls do not move under the pointer.
      lead.refresh(isPlain ? rows[0] : null, state),
      paceStrips(ids.toSorted().join(), rows.some((row) => state.at_s - row.first_seen_s < 600) ? 5 : 30, async () => {
        peaks = ids.length ? await get("ui/peaks", { id: ids, span_s: state.window_s }) : {};
        showList();
      }),
    ]);
  }
  return { title: "Attention", element: h("div", heading, top, tools, list), refresh };
}

/** Moving an element takes its focus away, so they are moved only when the order changes. */
function arrange(parent, ...children) {
  if (children.some((child, place) => parent.children[place] !== child)) parent.append(...children);
}

function headline({ all, gpus, silent, unassessed, critical, attention, unknown, warm }, kinds, state) {
  const noun = gpus === all ? "GPU" : gpus ? "device" : "host";
  const are = (n) => `${number(n)} ${n === 1 ? "is" : "are"}`;
  const need = (n) => `${n === 1 ? "needs" : "need"} attention`;
  const ofAll = (n) => `${number(n)} of ${count(all, noun)}`;
  let title = `No ${noun} needs attention`;
  if (critical) title = `${ofAll(critical)} ${critical === 1 ? "is" : "are"} critical now`;
  else if (attention) title = `${ofAll(attention)} ${need(attention)}`;
  else if (state.troubled_guards) title = `${count(state.troubled_guards, "guard")} ${need(state.troubled_guards)}`;
  else if (unassessed && (state.loading || unknown > silent)) title = `Still assessing ${ofAll(unassessed)}`;
  else if (silent === all) title = `No ${noun} is reporting now`;
  else if (unknown) title = `The state of ${ofAll(unknown)} is unknown`;
  const found = kinds.filter(([kind]) => kind !== "maintenance_due" || kinds.length === 1).map(([kind, n]) => `${words(kind).toLowerCase()} (${number(n)})`).join(", ");
  const notes = [
    critical > 0 && attention > 0 && `${number(attention)} more ${need(attention)}.`,
    found && sentence(found),
    warm > 0 && `${number(warm)} ${critical || attention ? "more " : ""}ran above threshold in the ${windowWords(state)}.`,
    silent > 0 && silent < all && `${are(silent)} not reporting.`,
    unassessed > 0 && `${number(unassessed)} ${unassessed === 1 ? "has" : "have"} not been assessed yet, so findings may be missing.`,
    all > 0 && silent === all && !state.loading && "This is stored history.",
    !(critical || attention || unknown || warm) && `All ${number(all)} stayed within their thresholds in the ${windowWords(state)}.`,
  ];
  return [h("h1", title), h("p.soft", notes.filter(Boolean).join(" "))];
}

function leadCard() {
  const [summary, story] = [h("div"), h("dl.story")];
  const bands = liveBands({ compact: true, height: 200 });
  const element = h("section.card.lead", { hidden: true, "aria-label": "Worst GPU" }, summary, bands.element, story);
  let id;

  async function refresh(worst, state) {
    id = worst?.id ?? id;
    if (!id) return;
    if (worst) show(worst, state);
    const device = await get("ui/device", { id });
    element.hidden = !device.row || device.row.retired;
    if (element.hidden) return;
    if (!worst) show(device.row, state);
    const span = usualSpan(device.row, state);
    const period = span === "all" ? wholeLife(device.row, state.at_s) : latestPeriod(device.row, span, state.at_s);
    await bands.refresh(span, device, period, state.at_s);
  }

  function show(row, state) {
    element.hidden = false;
    element.dataset.level = row.level;
    element.toggleAttribute("data-indebted", row.debt_minutes > 0);
    fill(
      summary,
      h(".badges", badges(row)),
      h("h2", deviceLink(row.id, row.label)),
      h("p.soft", [row.name, place(row.position)].filter(Boolean).join(" · ")),
      h("dl.figures",
        figure("Now", nowValue(row), row.silent ? lastRead(row) : `peak ${celsius(row.peak_c)}`),
        figure(aboveWords(row), minutes(row.debt_minutes), periodWords(row, state)),
        !row.debt_minutes && peersFigures(row)[0]),
      h(".controls", h("a.button", { href: deviceAddress(row.id) }, "Open its history"), cooldownButton(row, state)),
    );
    fill(
      story,
      h("div", h("dt", row.level === "ok" ? "The warmest" : "Why"), h("dd", row.reason)),
      h("div", h("dt", "What was done"), h("dd", doneWords(row, state.at_s, true) ?? "Nothing was reported in the last 7 days.")),
      row.next_step && h("div", h("dt", "What to do"), h("dd", prose(row.next_step))),
    );
  }
  return { element, refresh };
}

function deviceList(rows, peaks, state) {
  if (!rows.length) return h(".card", empty("No device matches", "Clear the search, or choose All."));
  const longestS = Math.max(0, ...Object.values(peaks).map((each) => each.step_s * each.count));
  const period = rows.some((row) => row.whole_history) ? "History" : `Last ${duration(Math.min(longestS || Infinity, state.window_s))}`;
  const short = shortener(rows.map((row) => row.host));
  const head = ["Device", "Now", period, "Above threshold", "Why, and what was done"];
  return h(
    ".card.ranking",
    { role: "table", "aria-label": "Devices" },
    h(".rank.head", { role: "row" }, head.map((text) => h("div", { role: "columnheader" }, text))),
    rows.map((row) => deviceRow(row, short(row.host, row.label), peaks[row.id], state)),
  );
}

function deviceRow(row, name, peaks, state) {
  const cell = (kind, ...content) => h(`.${kind}`, { role: "cell" }, content);
  const done = doneWords(row, state.at_s);
  const above = `${uncapitalised(aboveWords(row))}${row.whole_history ? " in all" : ""}`;
  return h(
    `.rank.is-${row.level}`,
    { role: "row", "data-silent": row.silent },
    cell("who", mark(row.level), h("div", { title: row.label }, deviceLink(row.id, name), h("small", place(row.position, false) || row.name))),
    cell("now", h("b", nowValue(row)), row.silent && h("small", lastRead(row))),
    cell("past", strip(peaks, row.threshold_c)),
    cell("above", h("b", { class: row.debt_minutes ? null : "soft" }, minutes(row.debt_minutes)),
      row.debt_threshold_c != null && h("small", above)),
    cell("why", h("p", (row.kinds.length > 0 || row.level === "critical") && badges(row), row.reason), done && h("p.done", done)),
  );
}
