"""A year of one 8-GPU node: the ledger's size and `status`'s speed, beside a table of rows.

With a folder as its argument, it keeps the ledger there and uses it again.

The year is simulated, with 63 channels a GPU and readings 0.5 s apart for the last 15 days. The
peer has a SQLite row for each reading, at 5 s and without link counters, and is scaled up from one
GPU-day. `status` is timed as a whole process, in CPU time.
"""

import sqlite3
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.fleet_processes import command_cpu_s
from thermoledger.history.lowpass import lowpass
from thermoledger.ledger.ledger import open_ledger
from thermoledger.ledger.recording.importing import import_series
from thermoledger.model.devices import Device, gpu_device, host_device
from thermoledger.model.series import Series, Track

DAY_S = 86400
DAYS = 365
# Older readings expire, so their rate leaves no trace. The rest are as dense as NVML's are stored.
DENSE_DAYS, DENSE_INTERVAL_S, SPARSE_INTERVAL_S = 15, 0.5, 5.0


def day_of(device: Device, start_s: float, interval_s: float, rng: np.random.Generator) -> Series:
    count = int(DAY_S / interval_s)
    time_s = start_s + np.arange(count) * interval_s + rng.uniform(0, 0.004, count)
    lengths = rng.geometric(interval_s / 120, count)[: int(DAY_S / 60)]
    load = np.resize(np.repeat(rng.random(len(lengths)), lengths), count)
    power_w = np.round(100 + 600 * load + rng.normal(0, 8, count), 3)
    rise_k = 0.07 * lowpass(np.full(count - 1, interval_s), power_w[:-1], 20, 400)
    noise_k = rng.normal(0, 0.3, count)
    if device.kind == "host":
        zones = {f"board/zone{n}": np.round(30 + rise_k / (1 + n) + noise_k, 1) for n in range(3)}
        channels = zones | {"board": zones["board/zone0"]}
    else:
        channels = {
            "die": np.round(32 + rise_k + noise_k),
            "memory": np.round(38 + 0.8 * rise_k - noise_k),
            "power_w": power_w,
            "energy_j": np.cumsum(power_w * interval_s),
            "sm_clock_mhz": 1980 - 15 * np.round(load * 10),
            "utilization_pct": np.round(100 * load),
            "thermal_throttle": np.zeros(count),
            "power_throttle": (load > 0.95).astype(float),
            "ecc_corrected": np.zeros(count),
        }
    tracks = {name: Track(time_s, values, interval_s) for name, values in channels.items()}
    if device.kind == "gpu":
        slow = Track(time_s[:: round(5 / interval_s)], np.zeros(DAY_S // 5), 5.0)
        kinds = "crc", "replay", "recovery"
        tracks |= {f"nvlink_{kind}/{link}": slow for kind in kinds for link in range(18)}
    return Series(device, tracks)


def a_year(device: Device, end_s: float) -> Iterator[Series]:
    rng = np.random.default_rng(device.index or 0)
    for days_ago in range(DAYS, 0, -1):
        interval_s = DENSE_INTERVAL_S if days_ago <= DENSE_DAYS else SPARSE_INTERVAL_S
        yield day_of(device, end_s - days_ago * DAY_S, interval_s, rng)


def rows_megabytes(folder: Path) -> float:
    """What a row for each reading would take, at 5 s and without the link counters."""
    day = day_of(gpu_device(), 1.8e9, SPARSE_INTERVAL_S, np.random.default_rng(0))
    columns = [track.values for name, track in day.tracks.items() if "/" not in name]
    with sqlite3.connect(folder / "rows") as database:
        database.execute(f"CREATE TABLE r (t, {', '.join(f'c{n}' for n in range(len(columns)))})")
        rows = np.column_stack([day.tracks["die"].time_s, *columns]).tolist()
        database.executemany(f"INSERT INTO r VALUES (?{', ?' * len(columns)})", rows)
    return (folder / "rows").stat().st_size * 8 * DAYS / 1e6


def time_status(folder: Path) -> None:
    commands = {
        "status": ("-m", "thermoledger", "status", "--state-dir", folder, "--at", "last"),
        "only importing NumPy": ("-c", "import numpy"),
    }
    spent_s = {name: [] for name in commands}
    for _ in range(11):
        for name, words in commands.items():
            spent_s[name].append(command_cpu_s(sys.executable, *words))
    for name, times_s in spent_s.items():
        print(f"{name}: median {np.median(times_s):.2f} CPU-s, best {min(times_s):.2f} of 11")


def main() -> None:
    gpus = [gpu_device(uuid=f"GPU-{n}", host="node-1", index=n, name="H100") for n in range(8)]
    with tempfile.TemporaryDirectory() as scratch:
        folder, now_s = Path(sys.argv[1] if sys.argv[1:] else scratch), time.time()
        with open_ledger(folder) as ledger:
            for device in () if ledger.devices() else (*gpus, host_device("node-1")):
                import_series(ledger, a_year(device, now_s), now_s)
        print(f"ledger: {(folder / 'ledger.sqlite3').stat().st_size / 1e6:.0f} MB")
        print(f"a row for each reading, scaled from one GPU-day: {rows_megabytes(folder):.0f} MB")
        time_status(folder)


if __name__ == "__main__":
    main()
