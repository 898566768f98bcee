"""`thermoledger explain`"""

import argparse
import shutil
import textwrap

from thermoledger.cli.commands.status import window_end_s
from thermoledger.cli.options.ledger import add_ledger_options, open_chosen_ledger
from thermoledger.cli.render.diagnosis import Story, paragraphs
from thermoledger.cli.render.output import print_json, printable
from thermoledger.control.figures_json import device_json
from thermoledger.ledger.diagnosis.history import past_of
from thermoledger.ledger.diagnosis.inputs import diagnosis_setup
from thermoledger.ledger.ledger import Ledger
from thermoledger.ledger.queries.status import fleet_status
from thermoledger.ledger.records.maintenance import done_jobs
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.settings import SettingsFile

_MARGIN = 12
_WIDEST = 110


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("device", metavar="DEVICE", help="an id or its start, HOST/gpuN, or N")
    parser.add_argument(
        "--at",
        metavar="TIME|last",
        help="explain as of this time (default: the ledger's last reading or job)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_ledger_options(parser)


def run(args: argparse.Namespace) -> int:
    setup = diagnosis_setup(SettingsFile(args.config))
    with open_chosen_ledger(args) as ledger:
        ledger.load_journal()
        device = ledger.find_device(args.device).device
        at_s = window_end_s(ledger, args.at) if args.at else _default_time_s(ledger)
        fleet = fleet_status(ledger, at_s, setup)
        own = next(each for each in fleet.devices if each.device.id == device.id)
        if own.diagnosis is None:
            problem = "had no readings by then" if device.kind == "gpu" else "is a host, not a GPU"
            raise ThermoledgerError(f"{device.id} {problem}")
        past = past_of(ledger, device, at_s)
        story = Story(at_s, ledger.settings.window_s, own, own.diagnosis, fleet, past)
    if args.json:
        print_json(device_json(own) | {"at_s": at_s, "past": past})
        return 0
    width = min(max(shutil.get_terminal_size((100, 24)).columns, 40), _WIDEST)
    for heading, text in paragraphs(story):
        indent = " " * _MARGIN if heading else ""
        first = heading.ljust(len(indent))
        print(textwrap.fill(printable(text), width, initial_indent=first, subsequent_indent=indent))
    return 0


def _default_time_s(ledger: Ledger) -> float:
    return max([window_end_s(ledger, "last"), *(job.time_s for job in done_jobs(ledger))])
