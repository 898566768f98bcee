"""`thermoledger forget`"""

import argparse
import math
import time

from thermoledger.cli.options.ledger import add_ledger_options, open_chosen_ledger
from thermoledger.cli.render.progress import Progress
from thermoledger.ledger.correction.forgetting import forget, forgettable_period
from thermoledger.ledger.ledger import Ledger
from thermoledger.logs.times import time_or_age
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.sensors import main_sensor
from thermoledger.model.text import printable
from thermoledger.model.words import device_label, duration, utc_minute
from thermoledger.store.devices import KnownDevice

_MOST_LISTED = 20
_INSTANT_S = 1e-3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    whose = parser.add_mutually_exclusive_group(required=True)
    whose.add_argument(
        "device", nargs="?", metavar="DEVICE", help="an id, HOST/gpuN, or a host for all of its own"
    )
    whose.add_argument("--all", action="store_true", help="every device; needs a period")
    parser.add_argument(
        "--since", metavar="TIME", help="a date, an age such as 12h, or now (default: the start)"
    )
    parser.add_argument("--until", metavar="TIME", help="likewise (default: the end)")
    parser.add_argument("--yes", action="store_true", help="remove it; without this, only show it")
    add_ledger_options(parser)


def run(args: argparse.Namespace) -> int:
    now_s = time.time()
    since_s = -math.inf if args.since is None else time_or_age(args.since, now_s)
    until_s = math.inf if args.until is None else time_or_age(args.until, now_s)
    if since_s >= until_s:
        raise ThermoledgerError("--since must be before --until")
    if args.all and args.since is None and args.until is None:
        raise ThermoledgerError("--all needs --since or --until")
    with open_chosen_ledger(args) as ledger:
        ledger.load_journal()
        known = ledger.devices()
        if not args.all:
            named = {device.id for device in ledger.names().devices(args.device)}
            known = [each for each in known if each.device.id in named]
        periods = [
            (each, period)
            for each in known
            if (period := forgettable_period(ledger, each, since_s, until_s))
        ]
        if not periods:
            print("There are no readings in that period, so nothing was changed.")
            return 0
        for each, period in periods[:_MOST_LISTED]:
            print(printable(_preview(ledger, each, *period)))
        if periods[_MOST_LISTED:]:
            print(f"... and {len(periods) - _MOST_LISTED:,} more devices")
        if any(start_s < since_s or end_s > until_s for _, (start_s, end_s) in periods):
            print("Where only an hour's or a day's summary is kept, the whole of it goes.")
        if not args.yes:
            print("Nothing was changed. Add --yes to remove this for good.")
            return 0
        device_ids = [each.device.id for each, _ in periods]
        with Progress("removing") as progress:
            forget(ledger, device_ids, since_s, until_s, now_s, progress)
        print(f"Removed this from {ledger.database.name}.")
    return 0


def _preview(ledger: Ledger, known: KnownDevice, start_s: float, end_s: float) -> str:
    device = known.device
    with ledger.history(device.id) as history:
        summary = history.summary(start_s, end_s)
    label = device_label(device)
    name = label if label == device.id else f"{label} ({device.id})"
    if not summary:
        return f"{name}: no readings in that period"
    first_s, last_s = (
        min(p.first_s for p in summary.values()),
        max(p.last_s for p in summary.values()),
    )
    covered_s = max(part.covered_s for part in summary.values())
    sensor = main_sensor([channel for channel, part in summary.items() if part.heat])
    peak = f", peak {summary[sensor].high:g} °C" if sensor else ""
    is_all = first_s < known.first_s + _INSTANT_S and last_s > known.last_s - _INSTANT_S
    return (
        f"{name}: {duration(covered_s)} of readings from {utc_minute(first_s)} to "
        f"{utc_minute(last_s)}{peak}" + (", which is all of its history" if is_all else "")
    )
