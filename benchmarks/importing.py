"""What `import` costs for a wide fleet: `python -m benchmarks.importing`.

It imports a short log of many GPUs, and then a week from a real Prometheus, beside fetching the
same samples without storing them. The readings are simulated. Times are CPU time unless marked.
"""

import argparse
import os
import resource
import struct
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tests.support.metrics_servers import prometheus
from thermoledger.cli.main import main as thermoledger
from thermoledger.model.settings import SettingsFile
from thermoledger.net import http
from thermoledger.sources.prometheus.history import DAY_S, read_history

START_S = 1_750_032_000
INTERVAL_S = 30
# Those of dcgm-exporter's default counters that are readings.
FIELDS = """GPU_TEMP MEMORY_TEMP POWER_USAGE TOTAL_ENERGY_CONSUMPTION GPU_UTIL SM_CLOCK
CORRECTABLE_REMAPPED_ROWS UNCORRECTABLE_REMAPPED_ROWS""".split()  # noqa: SIM905


def gpu_uuid(gpu: int) -> str:
    return f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, str(gpu))}"


class Fleet:
    """Each GPU is busy or idle for about 20 minutes at a time, and its die follows its power."""

    def __init__(self, gpus: int) -> None:
        self._rng = np.random.default_rng(0)
        self._busy = self._rng.random(gpus) < 0.7
        self._die_c, self._energy_mj = np.full(gpus, 50.0), np.zeros(gpus)

    def step(self) -> list[np.ndarray]:
        """A value of each of `FIELDS` for each GPU."""
        noise = self._rng.normal(size=(3, len(self._busy)))
        self._busy ^= noise[0] > np.where(self._busy, 2.1, 1.7)
        power_w = np.where(self._busy, 600 + 40 * noise[1], 110 + 2 * noise[1]).round(3)
        self._die_c += 0.7 * (30 + 0.07 * power_w - self._die_c)
        self._energy_mj = self._energy_mj + (1000 * INTERVAL_S * power_w).round()
        die_c = (self._die_c + 0.4 * noise[2]).round()
        memory_c, zeros = (8 + 0.95 * self._die_c).round(), 0 * die_c
        clock_mhz = np.where(self._busy, 1980, 345)
        return [
            die_c,
            memory_c,
            power_w,
            self._energy_mj,
            100 * self._busy,
            clock_mhz,
            zeros,
            zeros,
        ]


def wide_log(folder: Path, gpus: int, rows: int) -> None:
    fleet, path = Fleet(gpus), folder / "wide.csv"
    with path.open("w") as log:
        log.write("timestamp,hostname,index,uuid,temperature.gpu,temperature.memory,power.draw\n")
        names = [f"node-{gpu // 8},{gpu % 8},{gpu_uuid(gpu)}" for gpu in range(gpus)]
        for row in range(rows):
            for name, die_c, memory_c, power_w in zip(names, *fleet.step()[:3], strict=True):
                log.write(f"{START_S + row * INTERVAL_S},{name},{die_c},{memory_c},{power_w}\n")
    words = ["import", str(path), "--state-dir", str(folder / "wide")]
    timed(f"import of {gpus:,} GPUs × {rows} rows", lambda: thermoledger(words))


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + varint(len(content)) + content


def fill(url: str, gpus: int, days: int) -> None:
    """Through remote write, an hour at a time, since a text file of the week would be 20 GB."""
    fleet, labels = Fleet(gpus), []
    for name in FIELDS:
        for gpu in range(gpus):
            pairs = {
                "Hostname": f"node-{gpu // 8}",
                "UUID": gpu_uuid(gpu),
                "__name__": f"DCGM_FI_DEV_{name}",
                "gpu": str(gpu % 8),
                "modelName": "NVIDIA H100 80GB HBM3",
            }
            encoded = (field(1, k.encode()) + field(2, v.encode()) for k, v in pairs.items())
            labels.append(b"".join(field(1, pair) for pair in encoded))
    sample = np.dtype([("head", "S3"), ("value", "<f8"), ("time", "V7")])
    for hour_s in range(START_S, START_S + days * DAY_S, 3600):
        times_s = range(hour_s, hour_s + 3600, INTERVAL_S)
        samples = np.empty((len(labels), len(times_s)), sample)
        samples["head"] = b"\x12\x10\x09"
        samples["value"] = np.array([np.concatenate(fleet.step()) for _ in times_s]).T
        samples["time"] = [b"\x10" + varint(1000 * time_s) for time_s in times_s]
        body = b"".join(field(1, a + b.tobytes()) for a, b in zip(labels, samples, strict=True))
        # Snappy, as one literal.
        packed = varint(len(body)) + b"\xfc" + struct.pack("<I", len(body) - 1) + body
        http.request(f"{url}/api/v1/write", method="POST", body=packed, timeout_s=600)


def server_cpu_s(url: str) -> float:
    lines = http.request(f"{url}/metrics", timeout_s=60).decode().splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith("process_cpu_seconds"))


def timed(name: str, work: Callable[[], object], url: str | None = None) -> None:
    server_s = server_cpu_s(url) if url else 0.0
    cpu_s, wall_s = time.process_time(), time.monotonic()
    work()
    cpu_s, wall_s = time.process_time() - cpu_s, time.monotonic() - wall_s
    server = f" and {server_cpu_s(url) - server_s:.1f} s in Prometheus" if url else ""
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"{name}: {cpu_s:.1f} s{server}; {wall_s:.1f} s by the clock at a load of "
        f"{os.getloadavg()[0]:.1f}; {peak_mb:.0f} MB so far",
        flush=True,
    )


def week(folder: Path, gpus: int, days: int) -> None:
    end_s = START_S + days * DAY_S
    flags = "--web.enable-remote-write-receiver"
    with prometheus(folder, (), flags) as url:
        fill(url, gpus, days)
    with prometheus(folder) as url:  # afresh, so that no compaction is under way

        def fetch() -> None:
            pieces = read_history(url, START_S, end_s, SettingsFile())
            count = sum(len(track) for piece in pieces for track in piece.tracks.values())
            if count != gpus * len(FIELDS) * days * DAY_S // INTERVAL_S:
                sys.exit(f"fetched only {count:,} samples")

        span = "--since", str(START_S), "--until", str(end_s)
        words = ["import", f"prometheus:{url}", *span, "--state-dir", str(folder / "week")]
        timed(f"fetching {days} days of {gpus} GPUs", fetch, url)
        timed("importing them", lambda: thermoledger(words), url)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["log", "prometheus"])
    parser.add_argument("--log-gpus", type=int, default=10_000)
    parser.add_argument("--gpus", type=int, default=512)
    parser.add_argument("--days", type=int, default=7)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if "log" in given.parts:
            wide_log(Path(scratch), given.log_gpus, 60)
        if "prometheus" in given.parts:
            week(Path(scratch), given.gpus, given.days)


if __name__ == "__main__":
    main()
