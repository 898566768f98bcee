"""One `serve` process, held to one core, following a fleet beside Prometheus on the same targets.

The ledger starts with a day of history for every GPU, so that the sliding window is full. The
default run is long enough to include a whole round of folding.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import numpy as np
import psutil

from benchmarks.fleet_exporters import GPUS_PER_NODE, gpu_uuid
from benchmarks.store import DAY_S, day_of
from tests.support.processes import THERMOLEDGER, eventually, free_port, running
from thermoledger.ledger.ledger import open_ledger
from thermoledger.ledger.settings import LedgerSettings
from thermoledger.model.devices import gpu_device
from thermoledger.model.series import Series
from thermoledger.store import devices, schema
from thermoledger.store.devices import KnownDevice

INTERVAL_S = 5
STORED_CHANNELS = "die", "memory", "power_w", "sm_clock_mhz", "utilization_pct", "energy_j"


def fill_ledger(folder: Path, store: str | None, nodes: int) -> None:
    gpus = [
        gpu_device(
            uuid=gpu_uuid(node, index),
            host=f"node-{node}",
            index=index,
            name="NVIDIA H100 80GB HBM3",
        )
        for node in range(nodes)
        for index in range(GPUS_PER_NODE)
    ]
    day = day_of(gpus[0], time.time() - DAY_S, INTERVAL_S, np.random.default_rng(0))
    with open_ledger(folder, LedgerSettings(store=store)) as ledger:
        ledger.add(Series(gpus[0], {name: day.tracks[name] for name in STORED_CHANNELS}))
        ledger.expire(time.time())
        with ledger.database.writing() as connection:
            for gpu in gpus[1:]:
                devices.save(connection, KnownDevice(gpu, day.first_s, day.last_s))
                for table in (schema.readings, schema.summaries):
                    connection.execute(
                        f"INSERT INTO {table.name} SELECT ?, {', '.join(table.columns[1:])} "
                        f"FROM {table.name} WHERE device_id = ?",
                        (gpu.id, gpus[0].id),
                    )


def prometheus_command(folder: Path, exporters_port: int, nodes: int) -> list[str]:
    targets = [
        {
            "targets": [f"127.0.0.1:{exporters_port}"],
            "labels": {"__metrics_path__": f"/{node}", "instance": str(node)},
        }
        for node in range(nodes)
    ]
    job = {"job_name": "dcgm", "scrape_interval": f"{INTERVAL_S}s", "static_configs": targets}
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    return [
        "prometheus",
        f"--config.file={folder}/prometheus.yml",
        f"--storage.tsdb.path={folder}/tsdb",
        f"--web.listen-address=127.0.0.1:{free_port()}",
    ]


def cpu_s(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def peak_mb(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def watch(
    client: httpx.Client, processes: dict[str, psutil.Process], gpus: int, seconds: float
) -> None:
    def ranking(**params: object) -> list[dict]:
        return client.get("/api/v1/placement", params=params).json()["ranking"]

    def known(field: str) -> int:
        return sum(entry[field] is not None for entry in ranking())

    before_s = {name: cpu_s(process) for name, process in processes.items()}
    started_s, answers_s = time.monotonic(), {10: [], gpus: []}
    while known("temperature_c") < gpus:
        time.sleep(2)
    print(f"  every GPU ranked {time.monotonic() - started_s:.0f} s after the start", flush=True)
    while time.monotonic() - started_s < seconds:
        for limit, spent_s in answers_s.items():
            time.sleep(2.5)
            answer = client.get("/api/v1/placement", params={"priority": "high", "limit": limit})
            spent_s.append(answer.elapsed.total_seconds())
    print(f"  {known('debt_minutes')} had their debt worked out by the end")
    for name, process in processes.items():
        share = (cpu_s(process) - before_s[name]) / (time.monotonic() - started_s)
        print(f"  {name}: {share:.0%} of a core, {peak_mb(process):.0f} MB at most")
    for limit, spent_s in answers_s.items():
        middle_ms, worst_ms = 1000 * statistics.median(spent_s), 1000 * np.quantile(spent_s, 0.95)
        print(f"  ranking of the best {limit}: median {middle_ms:.0f} ms, p95 {worst_ms:.0f} ms")


def share_of_readings_stored(
    folder: Path, store: str | None, nodes: int, start_s: float, end_s: float
) -> float:
    with open_ledger(folder, LedgerSettings(store=store)) as ledger:
        ledger.load_journal()
        counts = []
        for node in range(nodes):
            with ledger.history(gpu_uuid(node, 0)) as history:
                counts.append(len(history.readings(start_s, end_s).tracks["die"]))
    return statistics.mean(counts) / ((end_s - start_s) / INTERVAL_S)


def measure(folder: Path, gpus: int, seconds: float, store: str | None) -> None:
    nodes, exporters_port, port = gpus // GPUS_PER_NODE, free_port(), free_port()
    fill_ledger(folder, store, nodes)
    (folder / "targets").write_text(
        "".join(f"http://127.0.0.1:{exporters_port}/{n}\n" for n in range(nodes))
    )
    own_core, *other_cores = map(str, sorted(os.sched_getaffinity(0)))
    elsewhere = "taskset", "-c", ",".join(other_cores)
    serve = *THERMOLEDGER, "serve", "--state-dir", folder, "--listen", f"127.0.0.1:{port}"
    serve += ("--source", f"scrape:@{folder}/targets", *(("--store", store) if store else ()))
    with contextlib.ExitStack() as stack:
        start = stack.enter_context
        start(
            running(
                *elsewhere,
                sys.executable,
                "-m",
                "benchmarks.fleet_exporters",
                exporters_port,
                nodes,
            )
        )
        eventually(
            lambda: httpx.get(f"http://127.0.0.1:{exporters_port}/0"),
            ignoring=(httpx.TransportError,),
        )
        peer = start(
            running(
                *elsewhere,
                *prometheus_command(folder, exporters_port, nodes),
                stderr=subprocess.DEVNULL,
            )
        )
        ours = start(running("taskset", "-c", own_core, *serve))
        client = start(httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60))
        eventually(lambda: client.get("/healthz"), ignoring=(httpx.TransportError,))
        start_s = time.time() + 2 * INTERVAL_S
        print(f"{gpus} GPUs on {nodes} exporters", flush=True)
        watch(
            client,
            {"thermoledger": psutil.Process(ours.pid), "Prometheus": psutil.Process(peer.pid)},
            gpus,
            seconds,
        )
        end_s = time.time()
    end_s -= (end_s - start_s) % INTERVAL_S
    stored = share_of_readings_stored(folder, store, nodes, start_s, end_s)
    print(f"  {stored:.1%} of the readings due were stored")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--seconds", type=float, default=1500)
    parser.add_argument("--store", help="an empty PostgreSQL database, for one size of fleet")
    args = parser.parse_args()
    for gpus in args.gpus:
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder), gpus, args.seconds, args.store)


if __name__ == "__main__":
    main()
