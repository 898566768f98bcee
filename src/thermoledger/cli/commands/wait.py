"""`thermoledger wait`."""

import argparse
import math
import sys
import time

from thermoledger.cli.options.common import add_config, add_sources, positive_number
from thermoledger.control.guard.ladder import Band, Sensor, Watch
from thermoledger.control.guard.profiles import CHIP_FAMILIES
from thermoledger.control.guard.sensors import is_selected, sensors_of
from thermoledger.guard.sampler import Sampler
from thermoledger.guard.settings import GuardSettings
from thermoledger.model import channels
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.settings import SettingsFile
from thermoledger.model.text import printable
from thermoledger.sources.registry import open_sources

EXIT_TIMED_OUT = 124  # as timeout(1)
PROGRESS_S = 30.0
LAST_READ_S = 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--below",
        type=positive_number,
        required=True,
        metavar="C",
        help="end once two readings of every sensor are below this",
    )
    parser.add_argument(
        "--timeout",
        type=positive_number,
        metavar="S",
        help=f"give up after this long, with exit status {EXIT_TIMED_OUT} (default: never)",
    )
    parser.add_argument(
        "--sensor",
        action="append",
        metavar="NAME",
        help=f"look only at this one; repeatable (default: {', '.join(CHIP_FAMILIES)})",
    )
    parser.add_argument(
        "--interval", type=positive_number, default=1.0, metavar="S", help="seconds between polls"
    )
    add_sources(parser)
    add_config(parser)


def run(args: argparse.Namespace) -> int:
    names = tuple(args.sensor or CHIP_FAMILIES)
    if unknown := [name for name in names if channels.kind(name) != "temperature"]:
        raise ThermoledgerError(
            f"--sensor {unknown[0]!r} is not one of {', '.join(channels.TEMPERATURES)}"
        )
    file = SettingsFile(args.config)
    sources = open_sources(args.source or file.section("guard", GuardSettings).sources, file)
    if not sources:
        raise ThermoledgerError("this machine shows no temperature sensor; give --source")
    sampler = Sampler(sources, blind_after_s=0)
    try:
        return _wait(sampler, names, args.below, args.interval, args.timeout or math.inf)
    finally:
        sampler.close()


def _wait(
    sampler: Sampler, names: tuple[str, ...], below_c: float, interval_s: float, timeout_s: float
) -> int:
    started_s, told_s = time.monotonic(), -math.inf
    watches: dict[Sensor, Watch] = {}
    while True:
        polled_s = time.monotonic()
        left_s = started_s + timeout_s - polled_s
        samples_c = {}
        for sample in sampler.poll(min(interval_s, max(left_s, LAST_READ_S))):
            if channels.ASLEEP in sample.reading.values:
                asleep = sample.reading.device.id
                watches = {key: each for key, each in watches.items() if key.device_id != asleep}
            for sensor, value_c in sensors_of(sample.reading).items():
                # As in the guard, a spare input that has never held a temperature is no sensor.
                is_sensor = value_c is not None or sensor.channel == channels.DIE
                if is_sensor and is_selected(sensor.channel, names):
                    samples_c[sensor] = value_c
                    watch = Watch(Band(below_c, below_c), sample.patience_s, polled_s)
                    watches.setdefault(sensor, watch)
        for sensor, watch in watches.items():
            watch.update(polled_s, samples_c.get(sensor), interval_s)
        is_read = bool(watches) and sampler.all_answered()
        if is_read and all(_is_below(watch, below_c) for watch in watches.values()):
            print(f"Cool after {time.monotonic() - started_s:.0f} s: {_hottest(watches)}")
            return 0
        state = _hottest(watches) if is_read else "a sensor gives no reading"
        if left_s <= 0:
            print(f"thermoledger: not below {below_c:g} °C in time: {state}", file=sys.stderr)
            return EXIT_TIMED_OUT
        if polled_s - told_s >= PROGRESS_S and polled_s - started_s >= interval_s:
            told_s = polled_s
            print(f"Waiting for {below_c:g} °C: {state}", file=sys.stderr)
        time.sleep(max(0.0, polled_s + min(interval_s, left_s) - time.monotonic()))


def _is_below(watch: Watch, below_c: float) -> bool:
    if watch.lost or watch.confirmed_c is None:
        return False
    return max(watch.confirmed_c, watch.recent_c[-1]) < below_c


def _hottest(watches: dict[Sensor, Watch]) -> str:
    for sensor, watch in watches.items():
        if watch.lost or not watch.recent_c:
            return printable(f"{sensor} gives no reading")
    value_c, sensor = max((watch.recent_c[-1], sensor) for sensor, watch in watches.items())
    return printable(f"the hottest sensor, {sensor}, reads {value_c:g} °C")
