"""`thermoledger status`"""

import argparse
import time

from thermoledger.cli.options.ledger import add_ledger_options, add_threshold, open_chosen_ledger
from thermoledger.cli.render.output import add_formats, print_figures, warn
from thermoledger.ledger.correction.doubts import doubts
from thermoledger.ledger.diagnosis.inputs import diagnosis_setup
from thermoledger.ledger.head.status import status_now
from thermoledger.ledger.ledger import Ledger
from thermoledger.ledger.queries.status import fleet_status
from thermoledger.logs.dates import parse_time
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.settings import SettingsFile


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--at",
        metavar="TIME|last",
        help="end the sliding window at this time, or at the last reading (default: now)",
    )
    parser.add_argument(
        "--watch", action="store_true", help="keep a ranking with each GPU's trend on the screen"
    )
    add_threshold(parser)
    add_formats(parser)
    add_ledger_options(parser)


def run(args: argparse.Namespace) -> int:
    setup = diagnosis_setup(SettingsFile(args.config))
    if args.watch:
        if args.json or args.csv or args.at:
            raise ThermoledgerError("--watch shows the present; drop --json, --csv and --at")
        from thermoledger.cli.render.watch import watch

        watch(lambda: open_chosen_ledger(args), setup)
        return 0
    with open_chosen_ledger(args) as ledger:
        if args.at is None:
            fleet = status_now(ledger, args.state_dir, time.time(), setup)
        else:
            ledger.load_journal()
            fleet = fleet_status(ledger, window_end_s(ledger, args.at), setup)
        doubted = doubts(ledger, (each.device for each in fleet.devices), time.time())
    print_figures(fleet, args)
    for doubt in doubted:
        warn(doubt)
    if not fleet.devices:
        warn("the ledger has no readings yet; `thermoledger doctor` shows what can be read here")
    elif not any(each.period.sensors for each in fleet.devices):
        warn("no reading falls in this window; `--at last` ends it at the last reading")
    return 0


def window_end_s(ledger: Ledger, at: str | None) -> float:
    if at == "last":
        return max((known.last_s for known in ledger.devices()), default=time.time())
    return time.time() if at is None else parse_time(at)
