"""`thermoledger check`"""

import argparse
import time

from thermoledger.cli.options.ledger import add_ledger_options, open_chosen_ledger
from thermoledger.cli.render.damage import print_damage
from thermoledger.cli.render.output import warn
from thermoledger.cli.render.progress import Progress
from thermoledger.ledger.correction.doubts import doubts
from thermoledger.ledger.correction.repairing import find_damage, repair
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.text import printable
from thermoledger.store import damage


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--repair",
        action="store_true",
        help="rebuild damaged records from finer data, and leave a gap where there is none",
    )
    add_ledger_options(parser)


def run(args: argparse.Namespace) -> int:
    with open_chosen_ledger(args) as ledger:
        name = ledger.database.name
        if faults := ledger.database.structural_faults():
            raise ThermoledgerError(
                f"the structure of {name} is damaged, which --repair cannot mend: {faults[0]}. "
                "Try `thermoledger backup`, and restore that or an earlier backup into an empty "
                "state directory."
            )
        with Progress("checking") as progress:
            damaged = find_damage(ledger.database, progress)
        damage.met.update(damaged)
        if args.repair:
            for record, outcome in repair(ledger, damaged, time.time()).items():
                print(printable(f"{record}: {outcome}"))
        else:
            print_damage(damaged)
        ledger.load_journal()
        for doubt in doubts(ledger, (known.device for known in ledger.devices()), time.time()):
            warn(doubt)
    if damaged and not args.repair:
        raise ThermoledgerError(f"{name} has {len(damaged):,} damaged record(s). {damage.ADVICE}.")
    print(f"Every record of {name} is whole{' now' if damaged else ''}.")
    return 0
