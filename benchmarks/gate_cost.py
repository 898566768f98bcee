"""What the heat gate costs an engine that is cool: each check, and the import.

python -m benchmarks.gate_cost

Seven zone files on disk are checked in a loop, and then 100 ms apart. Plan with the second figure:
the processor idles between checks, as it does while a GPU works, so its caches are cold.
"""

import asyncio
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from thermoledger.gate import HeatGate

CHUNK_S = 0.1
ZONES = 7  # as on a DGX Spark
CHECKS = 2000
SPACED_CHECKS = 40
IMPORTS = 15


def timed_s(check):
    began_s = time.perf_counter()
    check()
    return time.perf_counter() - began_s


def after_a_chunk_s(check):
    """As an engine sees it: other work has had the processor and its caches since the last."""
    time.sleep(CHUNK_S)
    return timed_s(check)


async def async_check_s(gate, count, gap_s):
    durations_s = []
    for _ in range(count):
        await asyncio.sleep(gap_s)
        began_s = time.perf_counter()
        await gate.wait_async()
        durations_s.append(time.perf_counter() - began_s)
    return median(durations_s)


def show(name, tight_s, spaced_s):
    print(f"{name:32} {tight_s * 1e6:12.1f} {spaced_s * 1e6:16.1f} {spaced_s / CHUNK_S:10.3%}")


def measure(name, check):
    tight_s = median(timed_s(check) for _ in range(CHECKS))
    show(name, tight_s, median(after_a_chunk_s(check) for _ in range(SPACED_CHECKS)))


def import_s(module):
    program = f"from time import perf_counter as now; t = now(); import {module}; print(now() - t)"
    command = [sys.executable, "-c", program]
    return median(float(subprocess.check_output(command)) for _ in range(IMPORTS))


def main():
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for zone in range(ZONES):
            (root / f"thermal_zone{zone}").mkdir()
            (root / f"thermal_zone{zone}" / "temp").write_text("70000\n")

        def plain_check():
            return max(int(path.read_text()) for path in root.glob("thermal_zone*/temp")) > 92_000

        band, pace = (HeatGate(92, 88, mode=m, read=f"zones:{root}") for m in ("band", "pace"))
        print(f"{f'median check, {ZONES} zone files':32} in a loop µs 100 ms apart µs  of a chunk")
        measure("peer: glob and read_text", plain_check)
        measure("no bands", HeatGate().wait)
        measure("wait, band", band.wait)
        measure("wait, pace", pace.wait)
        measure("should_hold", band.should_hold)
        tight_s = asyncio.run(async_check_s(band, CHECKS, 0))
        show("wait_async", tight_s, asyncio.run(async_check_s(band, SPACED_CHECKS, CHUNK_S)))
    for module in ("thermoledger.gate", "logging"):
        print(f"import {module}: {import_s(module) * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
