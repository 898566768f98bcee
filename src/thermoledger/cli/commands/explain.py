"""`thermoledger explain`"""

import argparse
from collections.abc import Iterator

from thermoledger.cli.commands.status import window_end_s
from thermoledger.cli.options.ledger import add_ledger_options, open_chosen_ledger
from thermoledger.cli.render.diagnosis import Story, paragraphs
from thermoledger.cli.render.lines import heading, print_lines, wrapped
from thermoledger.cli.render.output import print_json
from thermoledger.control.figures_json import device_json
from thermoledger.control.triage import worst_first
from thermoledger.ledger.diagnosis.history import past_of
from thermoledger.ledger.diagnosis.inputs import diagnosis_setup
from thermoledger.ledger.ledger import Ledger
from thermoledger.ledger.queries.status import fleet_status
from thermoledger.ledger.records.maintenance import done_jobs
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.settings import SettingsFile

_MARGIN = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "device", metavar="DEVICE", help="an id or its start, HOST/gpuN, N, or a host"
    )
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
        gpus = ledger.names().gpus(args.device)
        at_s = window_end_s(ledger, args.at) if args.at else _default_time_s(ledger)
        fleet = fleet_status(ledger, at_s, setup)
        wanted, window_s = {gpu.id for gpu in gpus}, ledger.settings.window_s
        stories = [
            Story(at_s, window_s, own, own.diagnosis, fleet, past_of(ledger, own.device, at_s))
            for own in worst_first(each for each in fleet.devices if each.device.id in wanted)
            if own.diagnosis
        ]
    if not stories:
        raise ThermoledgerError(f"{args.device} had no readings by then")
    if args.json:
        found = [device_json(each.figures) | {"at_s": at_s, "past": each.past} for each in stories]
        print_json(found[0] if len(gpus) == 1 else {"devices": found})
    else:
        print_lines([line for story in stories for line in ("", *_lines(story))][1:])
    return 0


def _lines(story: Story) -> Iterator[str]:
    for topic, text in paragraphs(story):
        yield from wrapped(text, topic.ljust(_MARGIN)) if topic else heading(text)


def _default_time_s(ledger: Ledger) -> float:
    return max([window_end_s(ledger, "last"), *(job.time_s for job in done_jobs(ledger))])
