"""How soon the demo can be browsed, and how fast the dashboard draws in Chromium.

python -m benchmarks.dashboard [demo] [fleet] [--gpus N] [--keep DIR]
"""

import argparse
import itertools
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import httpx
import numpy as np
from playwright.sync_api import Browser

from tests.support.browser import chromium
from tests.support.exporter import dcgm_text, gpu_uuid, serving
from tests.support.processes import THERMOLEDGER, eventually, running
from tests.support.server import serving_ledger
from thermoledger.ledger.ledger import open_ledger
from thermoledger.ledger.recording.importing import import_series
from thermoledger.ledger.state_dir import LEDGER_FILE
from thermoledger.model.devices import gpu_device
from thermoledger.model.series import Series, Track

DAY_S = 86_400
GPUS_PER_HOST, HOSTS_PER_RACK = 8, 5
LONG_DAYS, LONG_INTERVAL_S = 90, 5
SPIKE_C, SPIKE_EVERY_S = 99.0, 2 * DAY_S  # each lasts one reading
LOADS = 7
# Resolves in the first frame after these are all on the page, with the time since navigation.
_DRAWN = """(selectors) => new Promise((done) => {
  const look = () => selectors.every((s) => document.querySelector(s))
    ? requestAnimationFrame(() => done(performance.now())) : requestAnimationFrame(look);
  look();
})"""


def place(host: int) -> dict[str, str]:
    return {"rack": f"r{host // HOSTS_PER_RACK}", "height": str(8 * (host % HOSTS_PER_RACK))}


def history(number: int, end_s: float) -> Series:
    """A day of each GPU, and 90 days of the first."""
    host, index = divmod(number, GPUS_PER_HOST)
    days, interval_s = (1, 60) if number else (LONG_DAYS, LONG_INTERVAL_S)
    time_s = end_s + np.arange(-days * DAY_S, 0, interval_s)
    random = np.random.default_rng(number)
    power_w = np.repeat(random.uniform(100, 700, len(time_s) // 20), 20).round()
    die_c = np.round(random.uniform(25, 35) + 0.065 * power_w + random.normal(0, 0.4, len(time_s)))
    if not number:
        die_c[DAY_S // interval_s :: SPIKE_EVERY_S // interval_s] = SPIKE_C
    name = f"node{host}"
    device = gpu_device(
        uuid=gpu_uuid(name, index), host=name, index=index, labels=tuple(place(host).items())
    )
    values = {"die": die_c, "power_w": power_w}
    return Series(device, {key: Track(time_s, each, interval_s) for key, each in values.items()})


def draw_s(browser: Browser, url: str, *selectors: str) -> str:
    """Each load has an empty cache."""
    times_s = []
    for _ in range(LOADS):
        with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
            page = context.new_page()
            page.goto(url, wait_until="commit")
            times_s.append(page.evaluate(_DRAWN, list(selectors)) / 1000)
    return f"median {statistics.median(times_s):.2f} s, slowest {max(times_s):.2f} s"


def measure_fleet(gpus: int, folder: Path) -> None:
    if not (folder / LEDGER_FILE).exists():
        with open_ledger(folder) as ledger:
            now_s = time.time()
            import_series(ledger, (history(number, now_s) for number in range(gpus)), now_s)
    scrapes = itertools.count()

    def exporter(request) -> str:
        host, fields = int(request.path[1:]), {"GPU_TEMP": 60, "POWER_USAGE": next(scrapes) % 700}
        return dcgm_text([fields] * GPUS_PER_HOST, f"node{host}", **place(host))

    with serving(exporter) as exporters, chromium() as browser:
        targets = folder / "targets"
        targets.write_text("".join(f"{exporters}/{n}\n" for n in range(gpus // GPUS_PER_HOST)))
        with serving_ledger(folder, "--source", f"scrape:@{targets}") as server:
            eventually(lambda: not server.get("/api/ui/state").json()["loading"], 3600)
            measure_views(browser, server, gpus)


def measure_views(browser: Browser, server: httpx.Client, gpus: int) -> None:
    url, first = f"{server.base_url}/#/", gpu_uuid("node0", 0)
    print(f"{gpus:,} GPUs, scraped every 5 s; {LOADS} loads of each view")
    print("  first view, its text:  ", draw_s(browser, url, ".story dd", ".rank .name"))
    print("  first view, all plots: ", draw_s(browser, url, ".lead canvas", ".strip span"))
    started_s = time.monotonic()
    size = len(server.get("/api/v1/devices").content)
    took_s = time.monotonic() - started_s
    print(f"  peer, only fetching every device: {took_s:.2f} s, {size / 1e6:.1f} MB")
    chart_url = f"{url}device?id={first}&span={LONG_DAYS * DAY_S}"
    print("  90-day chart:          ", draw_s(browser, chart_url, ".bands canvas"))
    page = browser.new_page()
    with page.expect_response(re.compile("api/ui/chart")) as response:
        page.goto(chart_url)
    die = response.value.json()["lines"]["die"]
    means = sum((mean_c or 0) > 85 for mean_c in die["mean"])
    print(
        f"  of {LONG_DAYS * DAY_S // SPIKE_EVERY_S} one-reading spikes, its band shows "
        f"{die['high'].count(SPIKE_C)}; peer, a line of means: {means}"
    )


def measure_demo() -> None:
    with chromium() as browser:
        page, started_s = browser.new_page(), time.monotonic()
        command = *THERMOLEDGER, "demo", "--listen", "127.0.0.1:0"
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        with running(*command, **pipes) as process:
            page.goto(next(line for line in process.stdout if "Dashboard" in line).split()[1])
            for what, selector in (
                ("first view drawn", ".lead canvas"),
                ("paste diagnosed", ".lead >> text=Cooling drift"),
                ("cooldown shown", ".cooling"),
            ):
                page.wait_for_selector(selector, timeout=180_000)
                print(f"demo: {what} after {time.monotonic() - started_s:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["demo", "fleet"])
    parser.add_argument("--gpus", type=int, default=1000)
    parser.add_argument("--keep", type=Path, help="build the fleet's ledger here, or reuse it")
    args = parser.parse_args()
    if "demo" in args.parts:
        measure_demo()
    if "fleet" in args.parts:
        with tempfile.TemporaryDirectory() as scratch:
            measure_fleet(args.gpus, args.keep or Path(scratch))


if __name__ == "__main__":
    main()
