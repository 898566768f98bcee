"""`thermoledger accept`"""

import argparse
import shlex
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

from thermoledger.cli.options.common import add_sources, number_between
from thermoledger.cli.options.inputs import print_notes
from thermoledger.cli.options.ledger import open_chosen_ledger
from thermoledger.cli.options.logs import add_log_details
from thermoledger.cli.options.results import add_result_options, save_result
from thermoledger.cli.options.runs import read_node_logs, tell
from thermoledger.cli.render.output import warn
from thermoledger.cli.render.progress import Progress
from thermoledger.cli.render.sheet import add_sheet_options, check_page, show
from thermoledger.ledger.queries.file_report import report_on
from thermoledger.logs.options import LogNotes
from thermoledger.measure.acceptance import Check, Criteria, accept, worst
from thermoledger.measure.runs import RunCollector
from thermoledger.model.devices import Device
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.sensors import limit_c
from thermoledger.model.series import Series
from thermoledger.model.settings import SettingsFile
from thermoledger.model.words import counted, first_few
from thermoledger.pages.sheets.accept import Judged, accept_sheet

EXIT_STATUS = {"pass": 0, "fail": 3, "inconclusive": 4}
# A GPU throttles at its limit. One that gets this far past it has failed, and is in danger.
STOP_ABOVE_LIMIT_K = 4.0
IDLE_READINGS = 10

# Flag, key in [accept], metavar, range, help.
_CRITERIA = (
    ("--design-inlet", "design_inlet_c", "C", (-40, 150), "the inlet to judge at (default: 27)"),
    ("--inlet", "inlet_c", "C", (-40, 150), "the inlet during the run, if no sensor read it"),
    (
        "--limit",
        "limit_c",
        "C",
        (1, 150),
        "the die must settle under this (default: its own limit)",
    ),
    ("--power", "full_power_w", "W", (1, 20_000), "a GPU's full power (default: its power limit)"),
    (
        "--min-seconds",
        "min_loaded_s",
        "S",
        (0, 1e9),
        "the shortest load that passes (default: 180)",
    ),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (FILE... | -- COMMAND)"
    parser.epilog = "It exits with 0 on a pass, 3 on a fail and 4 when it is inconclusive."
    parser.add_argument(
        "files", nargs="*", metavar="FILE", help="logs of one node, or one for each of a delivery"
    )
    add_sheet_options(parser)
    parser.add_argument(
        "--save-baseline",
        action="store_true",
        help="keep the cooling of each GPU that passes, for `compare baseline`",
    )
    group = parser.add_argument_group("criteria; [accept] in the settings has more")
    for flag, key, metavar, bounds, purpose in _CRITERIA:
        group.add_argument(
            flag, dest=key, type=number_between(*bounds), metavar=metavar, help=purpose
        )
    add_log_details(parser)
    add_sources(parser)
    add_result_options(parser)


def run(args: argparse.Namespace) -> int:
    if bool(args.files) == bool(args.command):
        raise ThermoledgerError("give logs, or the burn-in to run, as in `accept -- gpu_burn 600`")
    file, notes = SettingsFile(args.config), LogNotes()
    criteria = file.section("accept", Criteria, **{k: getattr(args, k) for _, k, *_ in _CRITERIA})
    check_page(args, args.files)
    if args.save_baseline:
        open_chosen_ledger(args, create=True).close()  # so that it cannot fail after the burn-in
    if args.command:
        judged = _judge(*_burn_in(args, file), file, criteria)
        facts = [("Burn-in", shlex.join(args.command))]
    else:
        judged = _judge(read_node_logs(args.files, args, notes), lambda _: [], file, criteria)
        facts = [("Logs", first_few([Path(file).name for file in args.files], 1))]
    verdict = worst(found.verdict for _, found in judged)
    document = {"verdict": verdict, "devices": [f for _, f in judged], "criteria": criteria}
    make_sheet = cache(lambda: accept_sheet(judged, criteria, facts))
    show(args, document, make_sheet)
    print_notes(notes)
    if args.save_baseline:
        _save_baselines(args, judged)
    save_result(args, "accept", make_sheet, [each.device for each, _ in judged])
    return EXIT_STATUS[verdict]


def _burn_in(
    args: argparse.Namespace, file: SettingsFile
) -> tuple[list[Series], Callable[[Device], list[Check]]]:
    from thermoledger.actuators.system.processes import require_program
    from thermoledger.sources.registry import open_sources
    from thermoledger.trials.burn_in import burn_in
    from thermoledger.trials.recorder import Recorder
    from thermoledger.trials.signals import interruptible

    def stop_at_c(device: Device, sensor: str) -> float:
        return limit_c(sensor, device.limits) + (STOP_ABOVE_LIMIT_K if device.kind == "gpu" else -1)

    require_program(args.command[0])
    interval_s = args.interval or 1.0
    with (
        interruptible(),
        Recorder(open_sources(args.source, file), interval_s, stop_at_c) as recorder,
    ):
        ended = burn_in(args.command, recorder, IDLE_READINGS * interval_s, tell)
    return recorder.series(), ended.checks


def _judge(
    pieces: Iterable[Series],
    other_checks: Callable[[Device], list[Check]],
    file: SettingsFile,
    criteria: Criteria,
) -> list[Judged]:
    collector = RunCollector()
    fleet = report_on(collector.watching(pieces), file, {})
    figures, runs = {each.device.id: each for each in fleet.devices}, collector.runs()
    if not runs:
        raise ThermoledgerError("the readings are of a machine's own sensors, and of no GPU")
    judged = []
    with Progress("judging") as progress:
        for done, each in enumerate(runs):
            progress(done / len(runs))
            others = other_checks(each.device)
            judged.append((each, accept(each, figures[each.device.id], criteria, others)))
    return judged


def _save_baselines(args: argparse.Namespace, judged: Sequence[Judged]) -> None:
    from thermoledger.ledger.records.baselines import Baseline, save_baselines

    passed = [(each.device, f.cooling) for each, f in judged if f.verdict == "pass" and f.cooling]
    baselines = [
        Baseline(gpu, cooling) for gpu, cooling in passed if gpu.host or gpu.identity == "hardware"
    ]
    with open_chosen_ledger(args, create=True) as ledger:
        save_baselines(ledger, baselines, time.time())
        tell(f"Saved the baselines of {counted(len(baselines), 'GPU')} in {ledger.database.name}.")
    if len(baselines) < len(passed):
        warn("a baseline needs a UUID or a host's name; give --host")
    if len(passed) < len(judged):
        warn("only a GPU that passes gets a baseline")
