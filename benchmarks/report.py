"""`thermoledger report` beside a pandas + rainflow script, and its memory on ten times the rows.

    python -m benchmarks.report [speed|memory|wide] [--rows N] [--gpus N]

Each is timed as a whole process. The log is simulated: eight GPUs at 1 Hz, in nvidia-smi's CSV.
The wide part has 10,000 GPUs with 60 rows each, 1 s and then 30 s apart.
The memory part needs about 5 GB in TMPDIR. Heavy imports stay inside the functions that run as
child processes, because a child's peak memory starts from its parent's.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

GPUS = 8
THRESHOLD_C = 75
WIDE_ROWS = 60
SECONDS_PER_WRITE = 125_000
HEADER = (
    "timestamp, index, temperature.gpu, clocks.current.sm [MHz], power.draw [W], "
    "utilization.gpu [%], memory.used [MiB]\n"
)


def simulate(seconds):
    """Jobs of random length and power heat a die with a fast and a slow pole."""
    import numpy as np
    from scipy.signal import lfilter

    random = np.random.default_rng(1)
    power_w = np.empty((seconds, GPUS), np.float32)
    die_c = np.empty((seconds, GPUS), np.int8)
    keep = math.exp(-1 / 22)
    for gpu in range(GPUS):
        jobs = seconds // 20 + 1
        load_w = np.repeat(random.uniform(100, 680, jobs), random.integers(20, 200, jobs))
        power = load_w[:seconds] + random.normal(0, 12, seconds)
        slow_w = lfilter([1 - keep], [1, -keep], power)
        power_w[:, gpu] = power
        die_c[:, gpu] = np.round(30 + gpu / 2 + 0.04 * power + 0.035 * slow_w)
    return power_w, die_c


def write_log(path, rows, order):
    """Shuffled, every part of the file holds rows from the whole span, in random order."""
    import numpy as np
    import polars as pl

    seconds = int(rows) // GPUS
    power_w, die_c = simulate(seconds)
    random = np.random.default_rng(2)
    moments = random.permutation(seconds) if order == "shuffled" else np.arange(seconds)
    line = pl.format(
        "{}.{}, {}, {}, 1980 MHz, {}.{} W, {} %, 45918 MiB",
        "second",
        pl.col("gpu") + 434,
        "gpu",
        "die",
        pl.col("centiwatts") // 100,
        (pl.col("centiwatts") % 100).cast(pl.String).str.zfill(2),
        (pl.col("centiwatts") // 600).clip(0, 100),
    )
    with open(path, "wb") as file:
        file.write(HEADER.encode())
        for first in range(0, seconds, SECONDS_PER_WRITE):
            chosen = moments[first : first + SECONDS_PER_WRITE]
            stamps = pl.Series((1_776_000_000 + chosen) * 1000).cast(pl.Datetime("ms"))
            frame = pl.DataFrame(
                {
                    "second": stamps.dt.strftime("%Y/%m/%d %H:%M:%S").gather(
                        np.arange(len(chosen)).repeat(GPUS)
                    ),
                    "gpu": np.tile(np.arange(GPUS), len(chosen)),
                    "die": die_c[chosen].ravel(),
                    "centiwatts": (power_w[chosen].ravel() * 100).astype(np.int64),
                }
            )
            if order == "shuffled":
                frame = frame[random.permutation(len(frame))]
            frame.select(line).write_csv(file, include_header=False, quote_style="never")


def write_wide_log(path, gpus, interval_s):
    """At 30 s, each GPU's rows are enough to fit its thermal model; at 1 s they are not."""
    import numpy as np
    import polars as pl

    gpus, interval_s, random = int(gpus), int(interval_s), np.random.default_rng(3)
    power_w = random.uniform(100, 680, (WIDE_ROWS // 5, gpus)).repeat(5, axis=0)
    slow_w, keep = power_w.copy(), math.exp(-interval_s / 22)
    for row in range(1, WIDE_ROWS):
        slow_w[row] += keep * (slow_w[row - 1] - power_w[row])
    die_c = 30 + 0.04 * power_w + 0.035 * slow_w + random.normal(0, 0.3, power_w.shape)
    number = np.tile(np.arange(gpus), WIDE_ROWS)
    stamps = (1_776_000_000 + interval_s * np.arange(WIDE_ROWS).repeat(gpus)) * 1000
    pl.DataFrame(
        {
            "timestamp": pl.Series(stamps).cast(pl.Datetime("ms")),
            "host": "node" + pl.Series(number // GPUS).cast(pl.String),
            "index": number % GPUS,
            "uuid": "GPU-a" + pl.Series(number).cast(pl.String),
            "temperature.gpu": die_c.round().astype(int).ravel(),
            "power.draw [W]": power_w.round(2).ravel(),
        }
    ).write_csv(path, datetime_format="%Y/%m/%d %H:%M:%S%.3f")


def pandas_script(path, key="index"):
    """What a careful user would write: only the columns needed, and a stated date format."""
    import pandas as pd
    import pyarrow  # noqa: F401  pandas handles text much faster with it
    import rainflow

    wanted = ["timestamp", key, "temperature.gpu", "power.draw [W]"]
    log = pd.read_csv(path, skipinitialspace=True, usecols=wanted)
    log["timestamp"] = pd.to_datetime(log["timestamp"], format="%Y/%m/%d %H:%M:%S.%f")
    power = log["power.draw [W]"]
    log["power"] = power if power.dtype == float else power.str.removesuffix(" W").astype(float)
    figures = []
    for _, gpu in log.groupby(key):
        held_s = gpu["timestamp"].diff().shift(-1).dt.total_seconds().fillna(0)
        die_c = gpu["temperature.gpu"]
        cycles = rainflow.count_cycles(die_c.tolist())
        figures.append(
            [
                held_s[die_c > THRESHOLD_C].sum() / 60,
                (gpu["power"] * held_s).sum() / 3600,
                sum(count for range_k, count in cycles if range_k >= 3),
            ]
        )
    print(json.dumps(figures))


def polars_parse(path):
    """The floor: the same four columns as numbers and dates, and nothing computed."""
    import polars as pl

    pl.scan_csv(path).select(
        pl.col("timestamp").str.to_datetime("%Y/%m/%d %H:%M:%S%.3f"),
        pl.col(" index", " temperature.gpu").str.strip_chars().cast(pl.Int64),
        pl.col(" power.draw [W]").str.strip_chars(" W").cast(pl.Float64),
    ).collect()


def in_child(function, *arguments):
    code = f"import sys, benchmarks.report as b; b.{function.__name__}(*sys.argv[1:])"
    return [sys.executable, "-c", code, *map(str, arguments)]


def report(path):
    return [sys.executable, "-m", "thermoledger", "report", "--json", "--host", "n1", str(path)]


class Measured(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float
    output: bytes


def measure(command):
    started_s = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    wall_s, cpu_s = time.perf_counter() - started_s, usage.ru_utime + usage.ru_stime
    return Measured(wall_s, cpu_s, usage.ru_maxrss * 1024 / 1e6, output)


def check_agreement(ours, theirs):
    devices = sorted(json.loads(ours)["devices"], key=lambda device: device["index"])
    for device, expected in zip(devices, json.loads(theirs), strict=True):
        die = device["sensors"]["die"]
        found = [die["minutes_above"], device["energy_wh"], die["cycles"]]
        if not all(math.isclose(a, b, rel_tol=1e-5) for a, b in zip(found, expected, strict=True)):
            sys.exit(f"GPU {device['index']}: report gives {found}, pandas {expected}")
        if device["model"] is None:
            sys.exit(f"GPU {device['index']}: no model was fitted, so diagnosis was not timed")


def speed(path, rows):
    measure(in_child(write_log, path, rows, "sorted"))
    commands = {
        "thermoledger report": report(path),
        "pandas + rainflow": in_child(pandas_script, path),
        "polars, parsing only": in_child(polars_parse, path),
    }
    rounds = [{name: measure(command) for name, command in commands.items()} for _ in range(3)]
    best = {name: min(results[name] for results in rounds) for name in commands}
    check_agreement(best["thermoledger report"].output, best["pandas + rainflow"].output)
    print(f"{rows:,} rows, {path.stat().st_size / 1e6:.0f} MB, best of 3; the figures agree")
    for name, (wall_s, cpu_s, peak_mb, _) in best.items():
        ratio = best["pandas + rainflow"].wall_s / wall_s
        print(f"  {name:22} {wall_s:6.2f} s  {ratio:4.1f}×  {cpu_s:6.2f} s CPU  {peak_mb:5.0f} MB")


def memory(path, rows):
    outputs = []
    for order in ("sorted", "shuffled"):
        measure(in_child(write_log, path, rows, order))
        wall_s, cpu_s, peak_mb, output = measure(report(path))
        outputs.append([d["sensors"]["die"]["cycles"] for d in json.loads(output)["devices"]])
        print(f"{rows:,} rows, {order:8}  {wall_s:6.1f} s  {cpu_s:6.1f} s CPU  {peak_mb:5.0f} MB")
    if outputs[0] != outputs[1]:
        sys.exit(f"the order of rows changed the cycle counts: {outputs}")


def wide(path, gpus):
    for interval_s in (1, 30):
        measure(in_child(write_wide_log, path, gpus, interval_s))
        ours, theirs = measure(report(path)), measure(in_child(pandas_script, path, "uuid"))
        devices = json.loads(ours.output)["devices"]
        minutes = sum(device["debt_minutes"] for device in devices)
        if not math.isclose(minutes, sum(f[0] for f in json.loads(theirs.output)), rel_tol=1e-5):
            sys.exit("report and pandas disagree about the minutes above")
        print(
            f"{gpus:,} GPUs × {WIDE_ROWS} rows at {interval_s} s: report {ours.cpu_s:.1f} s CPU, "
            f"{ours.peak_mb:.0f} MB, {sum(d['model'] is not None for d in devices):,} models; "
            f"pandas + rainflow {theirs.cpu_s:.1f} s CPU"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", nargs="?", choices=("speed", "memory", "wide"))
    parser.add_argument("--gpus", type=int, default=10_000)
    parser.add_argument("--rows", type=int, default=4_000_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.csv")
        if args.part in (None, "speed"):
            speed(path, args.rows)
        if args.part in (None, "wide"):
            wide(path, args.gpus)
        if args.part in (None, "memory"):
            memory(path, args.rows * 10)


if __name__ == "__main__":
    main()
