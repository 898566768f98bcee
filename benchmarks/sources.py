"""What the live sources cost, each beside its peer: `python -m benchmarks.sources`.

Costs are this process's CPU time, and rates are by the clock. The driver and sysfs are fakes, so
the time that real hardware takes to answer is not in them.
"""

import json
import random
import tempfile
import time
import urllib.request
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from tests.support.exporter import dcgm_labels, dcgm_text
from tests.support.fake_nvml import FakeNvml
from tests.support.metrics_servers import prometheus
from tests.support.processes import run_cli
from tests.support.sysfs_tree import SysfsTree
from thermoledger.model.settings import SettingsFile
from thermoledger.sources.exporters.source import ScrapeSource
from thermoledger.sources.polling.poller import Poller
from thermoledger.sources.prometheus.history import DAY_S, read_history
from thermoledger.sources.registry import open_sources
from thermoledger.sources.settings import SourcesSettings

EXPORTERS = 1250
ROUNDS = 3
POLL_S = 15
HISTORY_GPUS, HISTORY_DAYS, HISTORY_START_S = 16, 7, 1_750_032_000
# dcgm-exporter's default counters.
FIELDS = """SM_CLOCK MEM_CLOCK MEMORY_TEMP GPU_TEMP POWER_USAGE TOTAL_ENERGY_CONSUMPTION
PCIE_REPLAY_COUNTER GPU_UTIL MEM_COPY_UTIL ENC_UTIL DEC_UTIL XID_ERRORS FB_FREE FB_USED FB_RESERVED
UNCORRECTABLE_REMAPPED_ROWS CORRECTABLE_REMAPPED_ROWS ROW_REMAP_FAILURE NVLINK_BANDWIDTH_TOTAL
VGPU_LICENSE_STATUS""".split()  # noqa: SIM905


def timed(work):
    began_s = time.process_time()
    result = work()
    return time.process_time() - began_s, result


def scrapes(rng):
    def scrape(host):
        return dcgm_text([{field: rng.randint(30, 90) for field in FIELDS} for _ in range(8)], host)

    sources = [ScrapeSource("http://127.0.0.1:1", SourcesSettings()) for _ in range(EXPORTERS)]
    costs_s = []
    for turn in range(ROUNDS + 1):
        texts = [scrape(f"node-{number}") for number in range(EXPORTERS)]
        began_s = time.process_time()
        count = sum(
            len(one.accept(text, 5 * turn)) for one, text in zip(sources, texts, strict=True)
        )
        costs_s.append((time.process_time() - began_s) / EXPORTERS)
        assert count == 8 * EXPORTERS
    cost_s = float(np.median(costs_s[1:]))
    peer_s, _ = timed(lambda: [list(text_string_to_metric_families(text)) for text in texts[:100]])
    print(f"8-GPU scrape: {cost_s * 1e6:.0f} µs ({costs_s[0] * 1e6:.0f} µs for a target's first)")
    print(f"  250 a second take {250 * cost_s:.1%} of a core")
    print(f"  prometheus-client, parsing only: {peer_s / 100 * 1e6:.0f} µs")


def polling(folder):
    tree = SysfsTree(folder / "sys")
    tree.spark(60)
    for profile, count, interval_s in (("gb10", 1, 1), ("h100", 8, 1), ("h100", 8, 0.1)):
        with FakeNvml(folder / f"{profile}-{interval_s}", profile, count):
            sources = open_sources(["nvml", tree.spec], SettingsFile())
            with Poller(sources, lambda *_: None, interval_s=interval_s) as poller:
                poller.wait_for_first_reads(10)
                cost_s, _ = timed(lambda: time.sleep(POLL_S))
                assert {status.state for status in poller.statuses()} == {"ok"}
        share = cost_s / POLL_S
        print(f"{count} × {profile} and 7 zones at {1 / interval_s:g} Hz: {share:.2%} of a core")


def history(folder, rng):
    times_s = range(HISTORY_START_S, HISTORY_START_S + HISTORY_DAYS * DAY_S, 30)
    metrics = ("DCGM_FI_DEV_GPU_TEMP", "DCGM_FI_DEV_POWER_USAGE")
    series = [
        (metric, dcgm_labels("node", gpu), [(time_s, rng.randint(30, 90)) for time_s in times_s])
        for metric in metrics
        for gpu in range(HISTORY_GPUS)
    ]

    def ours():
        pieces = read_history(url, times_s.start, times_s.stop, SettingsFile())
        return sum(len(track) for piece in pieces for track in piece.tracks.values())

    def plain():
        count = 0
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for end_s in range(times_s.start + DAY_S, times_s.stop + 1, DAY_S):
            for metric in metrics:
                query = urlencode({"query": f"{metric}[1d]", "time": end_s - 1})
                with opener.open(f"{url}/api/v1/query?{query}") as response:
                    results = json.load(response)["data"]["result"]
                count += sum(len(np.array(result["values"], dtype=float)) for result in results)
        return count

    with prometheus(folder, series) as url:
        for name, read in (("history from Prometheus", ours), ("  urllib, json and numpy", plain)):
            began_s = time.monotonic()
            cost_s, count = timed(read)
            assert count == len(series) * len(times_s)
            rate = count / (time.monotonic() - began_s)
            print(f"{name}: {cost_s / count * 1e9:.0f} ns a sample, {rate:,.0f} samples a second")
        span = ("--since", times_s.start, "--until", times_s.stop)
        for command in (("report",), ("import", "--state-dir", folder / "state")):
            began_s = time.monotonic()
            run_cli(*command, f"prometheus:{url}", *span, check=True)
            print(f"  {command[0]} of {count:,} samples: {time.monotonic() - began_s:.1f} s")


def main():
    rng = random.Random(1)
    scrapes(rng)
    with tempfile.TemporaryDirectory() as folder:
        polling(Path(folder))
        history(Path(folder), rng)


if __name__ == "__main__":
    main()
