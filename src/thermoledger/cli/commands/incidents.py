"""`thermoledger incidents`"""

import argparse
import time

from thermoledger.cli.options.ledger import add_ledger_options, open_chosen_ledger
from thermoledger.cli.render.incidents import incident_count, incident_lines
from thermoledger.cli.render.lines import print_lines
from thermoledger.cli.render.output import print_json
from thermoledger.ledger.diagnosis.inputs import diagnosis_setup
from thermoledger.ledger.head.status import status_now
from thermoledger.ledger.records.incidents import add_incidents, decide, find_incident
from thermoledger.logs.times import time_or_age
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.settings import SettingsFile


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("list", "ack", "silence", "reopen"))
    parser.add_argument("incident", nargs="?", metavar="ID", help="its id, or its place")
    parser.add_argument(
        "--until", metavar="TIME", help="when a silence ends: a date, or a time from now such as 7d"
    )
    parser.add_argument("--note", default="", metavar="TEXT", help="shown with the incident")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_ledger_options(parser)


def run(args: argparse.Namespace) -> int:
    is_listing = args.action in (None, "list")
    if is_listing != (args.incident is None) or (is_listing and (args.until or args.note)):
        raise ThermoledgerError("ack, silence and reopen take an incident's ID; list takes nothing")
    if (args.action == "silence") != (args.until is not None):
        raise ThermoledgerError("silence needs --until, and nothing else takes it")
    now_s, setup = time.time(), diagnosis_setup(SettingsFile(args.config))
    until_s = None if args.until is None else time_or_age(args.until, now_s, ahead=True)
    with open_chosen_ledger(args) as ledger:
        fleet = status_now(ledger, args.state_dir, now_s, setup)
        if not is_listing:
            chosen = find_incident(fleet.incidents, args.incident)
            decide(ledger.database, chosen, args.action, now_s, until_s, args.note)
            add_incidents(ledger.database, fleet, now_s)
            fleet.incidents = [find_incident(fleet.incidents, chosen.id)]
    if args.json:
        print_json({"incidents": fleet.incidents} if is_listing else fleet.incidents[0])
    elif fleet.incidents:
        heading = [incident_count(fleet.incidents)] if is_listing else []
        print_lines([*heading, *incident_lines(fleet.incidents)])
    else:
        print("No incident.")
    return 0
