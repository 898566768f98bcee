// The frame: it picks the view, keeps it fresh, and says so when it cannot.

import { showAccount, tokenForm } from "./account.js";
import { actionsView } from "./actions.js";
import { Refusal, get } from "./api.js";
import { attentionView } from "./attention.js";
import { deviceView } from "./device.js";
import { fill, h } from "./dom.js";
import { moment } from "./format.js";
import { heatmapView } from "./heatmap.js";
import { maintenanceView } from "./maintenance.js";
import { empty, prose, sentence } from "./parts.js";
import { discardPlots, repaint } from "./plot.js";
import { racksView } from "./racks.js";
import { resultsView } from "./results.js";
import { reviewView } from "./review.js";

const PAUSE_MS = 2000;
// However slow the server is, figures older than this must not pass for live ones.
const STALE_MS = 12000;
const THEME_KEY = "thermoledger-theme";
const VIEWS = {
  "": ["Attention", attentionView],
  racks: ["Racks", racksView],
  heatmap: ["Heatmap", heatmapView],
  actions: ["Actions", actionsView],
  maintenance: ["Maintenance", maintenanceView],
  review: ["Review", reviewView],
  tests: ["Tests", resultsView],
  device: [null, deviceView],
};
const FLEET_VIEWS = ["racks", "heatmap"];
// These can have something to show in a ledger with no readings.
const RECORD_VIEWS = ["actions", "tests"];

const byId = (id) => document.getElementById(id);
let view, viewKey, timer, freshMs, state;
let [visits, busy, wanted] = [0, false, false];

function mount(key, make) {
  if (key === viewKey) return;
  const isFirst = !view;
  discardPlots();
  [view, viewKey] = [make(), key];
  byId("view").replaceChildren(view.element);
  if (isFirst) return;
  scrollTo(0, 0);
  byId("view").focus({ preventScroll: true });
}

function route() {
  const asked = location.hash.replace(/^#\/?|\?.*/g, "");
  const path = Object.hasOwn(VIEWS, asked) ? asked : "";
  const links = Object.entries(VIEWS)
    .filter(([each, [name]]) => name && (state.gpu_count > 1 || !FLEET_VIEWS.includes(each)))
    .map(([each, [name]]) => h("a", { href: `#/${each}`, "aria-current": each === path && "page" }, name));
  fill(byId("nav"), links);
  if (!state.device_count && !RECORD_VIEWS.includes(path)) mount(`empty ${state.loading}`, welcomeView);
  else if (!path && state.only_id) mount(`${visits} ${state.only_id}`, () => deviceView(state.only_id));
  else mount(`${visits} ${path}`, VIEWS[path][1]);
}

function welcomeView() {
  const advice = empty(
    "No readings yet",
    "`thermoledger doctor` shows what this machine can read, and how to fix the rest.",
    "To follow an exporter, add `--source scrape:URL`. To add a log, run `thermoledger import FILE`.",
    "To look around first, run `thermoledger demo`.",
  );
  return { title: "No readings", element: h(".card", state.loading ? empty("Reading the ledger…") : advice), refresh() {} };
}

function showHealth(trouble) {
  const since = freshMs && ` These figures are from ${moment(freshMs / 1000, "time second")}.`;
  document.body.classList.toggle("stale", Boolean(trouble));
  document.body.classList.toggle("connected", !trouble);
  byId("pulse").classList.toggle("live", !trouble && state.reporting);
  fill(byId("pulse"), trouble ? "Not live" : state.reporting ? "Live" : "No live readings");
  const notices = trouble ? [`${sentence(trouble)}${since ?? ""} Trying again.`] : state.problems;
  fill(byId("notices"), notices.map((text) => h("p", prose(text))));
}

async function update() {
  try {
    state = await get("ui/state");
    freshMs ??= Date.now(); // a first view that is cut short has drawn some figures
    byId("simulated").hidden = !state.simulated;
    route();
    await Promise.all([view.refresh(state), showAccount()]);
    freshMs = Date.now();
    document.title = `${view.title} · thermoledger`;
    showHealth(null);
  } catch (error) {
    if (error.status === 401) {
      mount("token", tokenForm);
      view.refused();
      document.body.classList.remove("stale", "connected");
      byId("pulse").classList.remove("live");
      fill(byId("pulse"), "Locked");
      fill(byId("notices"));
      return false;
    }
    showHealth(error instanceof Refusal ? error.message : "this page could not draw the server's answer");
    if (!(error instanceof Refusal)) console.error(error);
  }
  return true;
}

/** One update at a time, so that a slow answer never overwrites a newer one. */
async function refresh() {
  wanted = true;
  if (busy) return;
  busy = true;
  clearTimeout(timer);
  let goOn, tookMs;
  while (wanted) {
    wanted = false;
    const startedMs = performance.now();
    const patience = setTimeout(() => showHealth("the server is slow to answer"), STALE_MS);
    goOn = await update();
    clearTimeout(patience);
    tookMs = performance.now() - startedMs;
  }
  busy = false;
  // A large fleet's answers cost more, so they are asked for less often.
  if (goOn && !document.hidden) timer = setTimeout(refresh, Math.min(STALE_MS, Math.max(PAUSE_MS, 4 * tookMs)));
}

function setTheme(theme) {
  if (theme) document.documentElement.style.colorScheme = theme;
  const isDark = theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  const other = isDark ? "light" : "dark";
  byId("theme").setAttribute("aria-label", `Use the ${other} theme`);
  byId("theme").onclick = () => {
    localStorage.setItem(THEME_KEY, other);
    setTheme(other);
    repaint();
  };
}

setTheme(localStorage.getItem(THEME_KEY));
addEventListener("hashchange", () => {
  visits++;
  refresh();
});
document.addEventListener("refresh", refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
