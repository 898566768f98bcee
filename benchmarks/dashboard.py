"""How fast the dashboard draws in Chromium, and how soon the demo can be browsed.

python -m benchmarks.dashboard [fleet] [chart] [demo] [--gpus N...]

The fleets are those of `benchmarks.fleet`: each GPU has a day of history and is scraped every 5 s,
and timing starts once all are assessed. Each load has an empty cache, and is timed from navigation
to the first frame that has the named parts. The peer is the least that a page would wait if it
fetched every device's figures.
"""

import argparse
import contextlib
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import Browser

from benchmarks.fleet_history import seed, seed_checkpoints
from benchmarks.fleet_load import DAY_S, GPUS_PER_NODE, INTERVAL_S, gpu
from benchmarks.fleet_processes import Server, running_exporters
from tests.support.browser import chromium
from tests.support.processes import THERMOLEDGER, running
from tests.support.server import serving_ledger
from thermoledger.ledger.ledger import open_ledger
from thermoledger.model.series import Series, Track

LONG_DAYS = 90
SPIKE_C, SPIKE_EVERY_S = 99.0, 2 * DAY_S  # each lasts one reading
LOADS = 7
PATIENCE_S = 900
FIRST_VIEW = ".incident", ".story dd", ".rank .name"
# Resolves in the first frame after these are all on the page, with the time since navigation.
_DRAWN = """(selectors) => new Promise((done) => {
  const look = () => selectors.every((s) => document.querySelector(s))
    ? requestAnimationFrame(() => done(performance.now())) : requestAnimationFrame(look);
  look();
})"""


def draw_s(browser: Browser, url: str, *selectors: str) -> str:
    times_s = []
    for _ in range(LOADS):
        with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
            page = context.new_page()
            page.goto(url, wait_until="commit")
            times_s.append(page.evaluate(_DRAWN, list(selectors)) / 1000)
    return f"median {statistics.median(times_s):.2f} s, slowest {max(times_s):.2f} s"


def measure_fleet(browser: Browser, gpus: int) -> None:
    nodes = gpus // GPUS_PER_NODE
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        exporters_url, targets = stack.enter_context(running_exporters(nodes)), folder / "targets"
        targets.write_text("".join(f"{exporters_url}/{node}\n" for node in range(nodes)))
        seed(folder / "state", None, nodes)
        with open_ledger(folder / "state") as ledger:
            seed_checkpoints(ledger, [folder / "state"], nodes)
        server = Server(0, ["--state-dir", folder / "state"], targets)
        stack.callback(server.kill)
        server.start()
        while not is_assessed(server):
            assert time.monotonic() < server.started_s + PATIENCE_S, "it was never assessed"
            time.sleep(2)
        url = f"{server.client.base_url}/#/"
        print(f"{nodes * GPUS_PER_NODE:,} GPUs; {LOADS} loads of each view", flush=True)
        for name, path, selectors in (
            ("first view", "", FIRST_VIEW),
            ("with its plots", "", (*FIRST_VIEW, ".lead canvas", ".strip span")),
            ("racks", "racks", (".gpu",)),
        ):
            print(f"  {name + ':':<16}{draw_s(browser, url + path, *selectors)}", flush=True)
        answer = server.get("/api/v1/devices")
        took = f"{answer.elapsed.total_seconds():.2f} s, {len(answer.content) / 1e6:.1f} MB"
        print(f"  peer, only fetching every device: {took}", flush=True)


def is_assessed(server: Server) -> bool:
    counts = server.get("/api/ui/attention", size=1).json()["counts"]
    has_incidents = server.get("/api/ui/incidents").json()["count"] > 0
    return has_incidents and not (counts["unassessed"] or counts["silent"])


def long_history(end_s: float) -> Series:
    time_s = end_s + np.arange(-LONG_DAYS * DAY_S, 0, INTERVAL_S)
    random = np.random.default_rng(0)
    power_w = np.repeat(random.uniform(100, 700, len(time_s) // 20), 20).round()
    die_c = np.round(30 + 0.065 * power_w + random.normal(0, 0.4, len(time_s)))
    die_c[DAY_S // INTERVAL_S :: SPIKE_EVERY_S // INTERVAL_S] = SPIKE_C
    values = {"die": die_c, "power_w": power_w}
    return Series(gpu(0, 0), {key: Track(time_s, each, INTERVAL_S) for key, each in values.items()})


def measure_chart(browser: Browser) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        with open_ledger(Path(scratch)) as ledger:
            ledger.add(long_history(time.time()))
        with serving_ledger(Path(scratch)) as server:
            draw_chart(browser, f"{server.base_url}/#/?span={LONG_DAYS * DAY_S}")


def draw_chart(browser: Browser, chart_url: str) -> None:
    print(f"{LONG_DAYS}-day chart: {draw_s(browser, chart_url, '.bands canvas')}")
    page = browser.new_page()
    with page.expect_response(re.compile("api/ui/chart")) as response:
        page.goto(chart_url)
    die = response.value.json()["lines"]["die"]
    means = sum((mean_c or 0) > 85 for mean_c in die["mean"])
    print(
        f"  of {LONG_DAYS * DAY_S // SPIKE_EVERY_S} one-reading spikes, its band shows "
        f"{die['high'].count(SPIKE_C)}; peer, a line of means: {means}"
    )
    page.close()


def measure_demo(browser: Browser) -> None:
    page, started_s = browser.new_page(), time.monotonic()
    command = *THERMOLEDGER, "demo", "--listen", "127.0.0.1:0"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with running(*command, **pipes) as process:
        page.goto(next(line for line in process.stdout if "Dashboard" in line).split()[1])
        for what, selector in (
            ("first view drawn", ".lead canvas"),
            ("paste diagnosed", ".ranking >> text=Cooling drift"),
        ):
            page.wait_for_selector(selector, timeout=180_000)
            print(f"demo: {what} after {time.monotonic() - started_s:.1f} s")
        page.close()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=["fleet", "chart", "demo"])
    parser.add_argument("--gpus", type=int, nargs="+", default=[1000, 10_000])
    args = parser.parse_args()
    with chromium() as browser:
        for gpus in args.gpus if "fleet" in args.parts else ():
            measure_fleet(browser, gpus)
        if "chart" in args.parts:
            measure_chart(browser)
        if "demo" in args.parts:
            measure_demo(browser)


if __name__ == "__main__":
    main()
