"""`thermoledger tune`"""

import argparse
import os
import re
import shlex
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from thermoledger.cli.options.common import add_sources, number_between
from thermoledger.cli.options.results import add_result_options, save_result
from thermoledger.cli.options.runs import percent_between, tell
from thermoledger.cli.render.sheet import add_sheet_options, check_page, show
from thermoledger.measure.tuning.document import sweep_json
from thermoledger.measure.tuning.points import DEFAULT_BUDGET_PCT, Lever, Sweep, recommend
from thermoledger.measure.tuning.table import sweep_of_table
from thermoledger.model import channels
from thermoledger.model.devices import Device
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.sensors import limit_c
from thermoledger.model.settings import SettingsFile
from thermoledger.net.urls import redact
from thermoledger.pages.sheets.tune import install_command, tune_sheet
from thermoledger.sources.files.text import read_text

if TYPE_CHECKING:
    from thermoledger.trials.loads import Load

STOP_BELOW_LIMIT_K = 3.0
_MAX_TABLE_MIB = 1
_READINGS_IN_A_SWEEP = 1800

Facts = list[tuple[str, str]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (--url ENGINE | --table FILE | -- COMMAND) [options]"
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--url", metavar="ENGINE", help="an OpenAI-compatible engine on this machine")
    what.add_argument("--table", type=Path, metavar="FILE", help="a sweep that you have, as CSV")
    parser.add_argument(
        "--budget",
        type=percent_between(0, 100),
        default=DEFAULT_BUDGET_PCT,
        metavar="PCT",
        help="the speed that a cap may cost (default: %(default)g%%)",
    )
    add_sheet_options(parser)
    add = parser.add_argument_group("the sweep").add_argument
    add("--power", action="store_true", help="step through power limits instead of clock caps")
    add(
        "--steps",
        type=_numbers,
        default=(),
        metavar="N,N",
        help="the caps to try, in MHz or W (default: six, down to half)",
    )
    add("--gpus", type=_gpus, default=(), metavar="N,N", help="indices or UUIDs (default: all)")
    add("--minutes", type=number_between(0.05, 600), default=15.0, metavar="N", help="default: 15")
    add(
        "--max-temp",
        type=number_between(30, 120),
        metavar="C",
        help=f"back off when a die is this hot (default: {STOP_BELOW_LIMIT_K:g} K under its limit)",
    )
    add = parser.add_argument_group("the load").add_argument
    add("--model", metavar="NAME", help="default: the first that the engine lists")
    for flag, most, default, purpose in (
        ("--streams", 1024, 4, "requests at once"),
        ("--prompt-tokens", 1_000_000, 1000, "of each request in prefill"),
        ("--output-tokens", 100_000, 128, "of each request in decode"),
    ):
        words = f"{purpose} (default: {default})"
        add(flag, type=number_between(1, most, int), default=default, metavar="N", help=words)
    add(
        "--speed",
        type=_speed_pattern,
        metavar="REGEX",
        help="its group is the speed that COMMAND prints (default: N tokens/s, or its run time)",
    )
    add_sources(parser)
    add_result_options(parser)


def run(args: argparse.Namespace) -> int:
    if sum(map(bool, (args.url, args.table, args.command))) != 1:
        raise ThermoledgerError("give one of --url ENGINE, --table FILE and -- COMMAND")
    check_page(args, [args.table])
    gpus: list[Device] = []
    if args.table:
        text = read_text(args.table, "a sweep's table", _MAX_TABLE_MIB)
        sweep, facts = sweep_of_table(text, str(args.table)), [("Table", args.table.name)]
    else:
        sweep, facts, gpus = _live_sweep(args)
    choice = recommend(sweep, args.budget)
    document = sweep_json(sweep, choice, args.budget) | {"install": install_command(sweep, choice)}
    make_sheet = cache(lambda: tune_sheet(sweep, choice, args.budget, facts, not args.table))
    show(args, document, make_sheet)
    save_result(args, "tune", make_sheet, gpus)
    return 0


def _live_sweep(args: argparse.Namespace) -> tuple[Sweep, Facts, list[Device]]:
    from thermoledger.actuators.hardware.nvml import select_gpus
    from thermoledger.guard.settings import GuardSettings
    from thermoledger.measure.tuning.procedure import Plan, run_sweep
    from thermoledger.sources.registry import open_sources
    from thermoledger.trials.caps import holding_caps
    from thermoledger.trials.recorder import Recorder
    from thermoledger.trials.signals import interruptible
    from thermoledger.trials.sweep import LiveRig

    def stop_at_c(device: Device, sensor: str) -> float:
        usual_c = limit_c(sensor, device.limits) - STOP_BELOW_LIMIT_K
        return (args.max_temp or usual_c) if sensor == channels.DIE else usual_c

    file, duration_s = SettingsFile(args.config), 60 * args.minutes
    lever: Lever = "power_limit_w" if args.power else "clock_mhz"
    baseline_mhz = file.section("guard", GuardSettings).baseline_clock_mhz
    try:
        uuids = select_gpus(args.gpus)
    except ThermoledgerError as error:
        raise ThermoledgerError(f"cannot sweep: {error}. --table needs no GPU") from None
    load, facts = _load(args)
    interval_s = min(max(duration_s / _READINGS_IN_A_SWEEP, 0.05), 1.0)
    with (
        interruptible(),
        Recorder(open_sources(args.source, file), interval_s, stop_at_c) as recorder,
        holding_caps(lever, uuids, args.state_dir, baseline_mhz) as caps,
    ):
        if caps.through_guard:
            tell("the running guard sets the caps, and its own still hold")
        rig = LiveRig(caps, load, recorder, uuids, tell)
        plan = Plan(lever, caps.lowest, caps.highest, duration_s, load.phases, args.steps)
        sweep = run_sweep(rig, plan, tell)
        gpus = [each.device for each in rig.runs()]
    facts += [(f"GPU {gpu.index}", f"{gpu.name}, {gpu.id}") for gpu in gpus]
    return msgspec.structs.replace(sweep, counts_tokens=load.counts_tokens), facts, gpus


def _load(args: argparse.Namespace) -> tuple["Load", Facts]:
    from thermoledger.trials.loads import CommandLoad, EngineLoad, Requests

    if args.command:
        load = CommandLoad(args.command, args.speed, max(60 * args.minutes / 2, 60.0))
        return load, [("Load", shlex.join(args.command))]
    requests = Requests(args.model, args.streams, args.prompt_tokens, args.output_tokens)
    engine = EngineLoad(args.url, requests, os.environ.get("THERMOLEDGER_ENGINE_TOKEN"))
    words = (
        f"{engine.model} at {redact(args.url)}; {requests.streams} at once; prompts of "
        f"{requests.prompt_tokens:,} tokens in prefill, answers of {requests.output_tokens:,} in "
        "decode"
    )
    return engine, [("Load", words)]


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(map(number_between(1, 20_000), text.split(",")))


def _gpus(text: str) -> tuple[int | str, ...]:
    return tuple(int(name) if name.isdecimal() else name for name in text.split(","))


def _speed_pattern(text: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None
    if not pattern.groups:
        raise argparse.ArgumentTypeError(f"{text!r} needs a group, as in 'rate: ([0-9.]+)'")
    return pattern
