"""The guard's memory, CPU and reaction time, and its memory over a simulated month.

The node is a Spark made of a written sysfs tree and a fake NVML library, so the real driver's own
memory and CPU are not in these figures. The peer is the shell loop that owners run today, without
its `nvidia-smi` call.

One fake GB10 and seven zones are read at 1 Hz for 60 s. The reaction time is that of eight episodes
with a stand-in `docker`. A guard that holds an engine stopped also runs `docker inspect` every 2 s,
which is not counted. For the month, the shipped loop, actions and black box are fed from the plant
as fast as they go, with a poll every 20 simulated seconds. `--only month --days 8 --month-interval
1` fills the black box to its limit instead.
"""

import argparse
import contextlib
import logging
import os
import random
import statistics
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

from tests.guard.rig import FakeDocker
from tests.support.fake_nvml import FakeNvml
from tests.support.processes import THERMOLEDGER, eventually, free_port, running
from tests.support.sysfs_tree import SPARK_ZONES, SysfsTree
from thermoledger.control.guard.sensors import Sample
from thermoledger.guard.process import Guard
from thermoledger.guard.settings import GuardSettings
from thermoledger.model.devices import gpu_device, host_device
from thermoledger.model.readings import Reading
from thermoledger.sim.zone_plant import UNCAPPED_CLOCK_MHZ, ZonePlant, relative_heat

DAY_S = 86_400
SHELL_LOOP = 'while :; do cat "$0"/*/temp | sort -n | tail -1 >> "$1"; sync "$1"; sleep 1; done'


def resident_mb(process_id: int | str, field: str = "VmRSS") -> float:
    status = Path(f"/proc/{process_id}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6


def cpu_s(process_id: int) -> float:
    """With the children that it has waited for."""
    fields = Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def start_guard(stack: contextlib.ExitStack, folder: Path, *flags: str, port: int = 0):
    tree, nvml, port = SysfsTree(folder / "sys"), FakeNvml(folder, "gb10"), port or free_port()
    env = nvml.env
    FakeDocker(folder / "docker", env)
    tree.spark(60)
    command = [*THERMOLEDGER, "guard", "--source=nvml", f"--source={tree.spec}", *flags]
    command += [f"--state-dir={folder}", f"--listen=127.0.0.1:{port}"]
    process = stack.enter_context(running(*command, env=env, stderr=subprocess.DEVNULL))
    url = f"http://127.0.0.1:{port}/api/v1/guard"
    eventually(lambda: urllib.request.urlopen(url).read())
    return process, tree, url


def measure_footprint(folder: Path, duration_s: int) -> None:
    with contextlib.ExitStack() as stack:
        armed = ("--ceiling=90", "--engine=docker:vllm")
        quiet, tree, quiet_url = start_guard(stack, folder / "quiet", *armed)
        zone = f"--publish-zone={folder / 'zone'}"
        telling = (f"--notify=ntfy://127.0.0.1:{free_port()}/heat", f"--heartbeat={quiet_url}")
        busy, busy_tree, url = start_guard(stack, folder / "busy", *armed, zone, *telling)
        ports = [free_port() for _ in range(3)]
        peers = [f"--peer=http://127.0.0.1:{port}" for port in ports]
        group = [start_guard(stack, folder / str(n), *armed, *peers, port=n) for n in ports]
        loop = stack.enter_context(running("sh", "-c", SHELL_LOOP, tree.thermal, folder / "log"))
        processes = {
            "guard, armed and listening": quiet,
            "also governing, publishing, notifying, asked each 1 s": busy,
            "one of a group of three": group[0][0],
            "shell loop": loop,
        }
        before_s = {name: cpu_s(process.pid) for name, process in processes.items()}
        started_s = time.monotonic()
        for second in range(duration_s):
            busy_tree.zone("TSOC", 89.5 - 2 * (second // 2 % 2))
            urllib.request.urlopen(url).read()
            time.sleep(1)
        elapsed_s = time.monotonic() - started_s
        for name, process in processes.items():
            share_pct = 100 * (cpu_s(process.pid) - before_s[name]) / elapsed_s
            held_mb, peak_mb = resident_mb(process.pid), resident_mb(process.pid, "VmHWM")
            print(f"{name:53}{held_mb:5.1f} MB (peak {peak_mb:4.1f}){share_pct:6.2f}% of a core")


def measure_reaction(folder: Path, episodes: int) -> None:
    """The time to `docker stop`, on the hot box and on its peer."""
    chance, ports, folders = random.Random(0), (free_port(), free_port()), ("hot box", "its peer")
    flags = ("--engine=docker:vllm", "--hold=0", *(f"--peer=http://127.0.0.1:{n}" for n in ports))
    delays_s: dict[Path, list[float]] = {folder / name / "docker/vllm": [] for name in folders}
    with contextlib.ExitStack() as stack:
        [(_, tree, _), _] = [
            start_guard(stack, folder / name, *flags, port=port)
            for name, port in zip(folders, ports, strict=True)
        ]
        for _ in range(episodes):
            time.sleep(1 + chance.random())
            tree.zone("TSOC", 96)
            heated_s = time.time()
            eventually(lambda: all(path.read_text() == "false\n" for path in delays_s))
            for path, found_s in delays_s.items():
                found_s.append(path.stat().st_mtime - heated_s)
            tree.zone("TSOC", 60)
            eventually(lambda: all(path.read_text() == "true\n" for path in delays_s))
    for name, found_s in zip(folders, delays_s.values(), strict=True):
        median_s = statistics.median(found_s)
        print(f"from heat to a stop, {name}: median {median_s:.2f} s, worst {max(found_s):.2f} s")


class SimulatedSpark:
    name, local = "simulated", True
    problems = ()

    def __init__(self) -> None:
        self.plant = ZonePlant()
        self.clock_mhz = UNCAPPED_CLOCK_MHZ
        self._gpu = gpu_device(uuid=FakeNvml.uuid(), host="spark", name="NVIDIA GB10")
        self._host = host_device("spark")

    def read(self, now_s: float) -> list[Reading]:
        zone_c = round(self.plant.temperature_c, 1)
        zones_c = {f"board/{name}": zone_c - n for n, name in enumerate(SPARK_ZONES)}
        gpu = {"die": round(zone_c - 10), "power_w": zone_c, "sm_clock_mhz": self.clock_mhz}
        return [Reading(self._gpu, now_s, gpu), Reading(self._host, now_s, zones_c)]

    def close(self) -> None:
        pass


def simulate_month(folder: Path, days: int, interval_s: int) -> None:
    """The shipped loop, actions and black box, fed from the zone plant as fast as they go."""
    logging.disable(logging.ERROR)
    commands = dict.fromkeys(("on_warn", "on_critical", "on_recover"), "true")
    settings = GuardSettings(interval_s=interval_s, ceiling_c=92, **commands)
    spark, chance, load, daily = SimulatedSpark(), random.Random(0), 0.0, []
    with FakeNvml(folder, "gb10"), Guard(settings, [spark], folder, host="spark") as guard:
        for second in range(interval_s, days * DAY_S + 1, interval_s):
            if second % 600 == 0:
                load = chance.choice((0, 0, 0.5, 1))
            spark.clock_mhz = min([UNCAPPED_CLOCK_MHZ, *guard.snapshot.clock_caps_mhz.values()])
            spark.plant.advance(interval_s, relative_heat(load, spark.clock_mhz))
            now_s = guard.snapshot.polled_s + interval_s
            guard.poll(now_s, [Sample(each, now_s, 1.5) for each in spark.read(now_s)])
            while guard.recorder.waiting_polls > 100:
                time.sleep(0.002)
            if second % DAY_S == 0:
                daily.append((resident_mb("self"), len(os.listdir("/proc/self/fd"))))
        episodes = guard.snapshot.counts["recovery"]
    stored_mb = sum(path.stat().st_size for path in folder.glob("guard/*/*")) / 1e6
    growth_mb = max(mb for mb, _ in daily) - daily[0][0]
    print(
        f"{days} simulated days polled every {interval_s} s, {episodes} episodes: memory grew "
        f"{growth_mb:.2f} MB after day 1 and {daily[-1][0] - daily[days // 2][0]:.2f} MB in the "
        f"second half; open files {daily[0][1]} → {daily[-1][1]}; {stored_mb:.0f} MB on disk"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("footprint", "reaction", "month"))
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument(
        "--month-interval", type=int, default=20, help="1 is every poll, and takes 20 times as long"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.only in (None, "footprint"):
            measure_footprint(Path(folder), args.seconds)
        if args.only in (None, "reaction"):
            measure_reaction(Path(folder, "reaction"), episodes=8)
    if args.only in (None, "month"):
        # In memory, since millions of real syncs would take hours.
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            simulate_month(Path(folder), args.days, args.month_interval)


if __name__ == "__main__":
    main()
