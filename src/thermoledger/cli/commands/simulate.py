"""`thermoledger simulate`"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

from thermoledger.cli.options.common import number_between
from thermoledger.cli.options.ledger import add_ledger_options, open_chosen_ledger
from thermoledger.cli.render.output import warn
from thermoledger.cli.render.progress import Progress
from thermoledger.control.ceilings.settings import CeilingSettings
from thermoledger.control.cooldown.settings import CooldownSettings
from thermoledger.control.placement.settings import PlacementSettings
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.series import Floats
from thermoledger.model.settings import SettingsFile
from thermoledger.pages.standalone import check_destination
from thermoledger.sim.clocks import CURVES
from thermoledger.sim.fleet import fleet_scenario, read_fleet
from thermoledger.sim.plot import trade_svg
from thermoledger.sim.results import (
    BASELINE,
    Document,
    policy_results,
    trade_results,
    trade_strategies,
)
from thermoledger.sim.run import STRATEGIES, Strategy, Workload, named_strategy
from thermoledger.sim.scenarios import SCENARIOS, Scenario
from thermoledger.sim.study import run_study
from thermoledger.sim.traces import read_trace

OWN_FLEET = "fleet"
USUAL = ("round-robin", "least-loaded", "lowest-debt", "thermal")
RUNS_FOR_A_TABLE = 3
# With the longest warm-up this fills the 24 h window of debt, which a run never has to slide.
MAX_DURATION_S = 72_000
MAX_WARMUP_S = 14_400


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, usual = parser.add_argument, Workload()
    names = [*SCENARIOS, OWN_FLEET]
    add("--scenario", required=True, choices=names, metavar="NAME", help=", ".join(names))
    add(
        "--load",
        type=number_between(0.01, 1.5),
        default=usual.load,
        metavar="F",
        help="share of the fleet's saturation throughput (default: %(default)s)",
    )
    add(
        "--policy",
        action="append",
        choices=STRATEGIES,
        metavar="NAME",
        help=f"{', '.join(STRATEGIES)}; repeatable (default: {', '.join(USUAL)})",
    )
    add(
        "--clock-curve",
        choices=CURVES,
        default="cheap",
        help="what a lower clock costs in speed (default: cheap)",
    )
    add("--trace", type=Path, metavar="FILE", help="replay an Azure or Mooncake trace")
    add("--seed", type=number_between(0, 2**53, int), default=1, metavar="N", help="(default: 1)")
    add(
        "--runs",
        type=number_between(1, 100, int),
        metavar="N",
        help=f"how many seeds, from --seed on (default: {RUNS_FOR_A_TABLE} for a table of "
        "several policies, else 1)",
    )
    add(
        "--duration",
        type=number_between(10, MAX_DURATION_S, int),
        default=int(usual.duration_s),
        metavar="S",
        help="simulated seconds that count (default: %(default)s)",
    )
    add(
        "--warmup",
        type=number_between(0, MAX_WARMUP_S, int),
        default=int(usual.warmup_s),
        metavar="S",
        help="simulated seconds before those (default: %(default)s)",
    )
    add(
        "--interval",
        type=number_between(1, 60, int),
        default=usual.interval_s,
        metavar="S",
        help="seconds between the ledger's readings (default: %(default)s)",
    )
    add(
        "--high-share",
        type=number_between(0, 1),
        default=usual.high_share,
        metavar="F",
        help="share of the requests that have high priority (default: 0)",
    )
    add(
        "--cooldowns",
        choices=("thermal", "all", "none"),
        default="thermal",
        help="which policies get the cooldown planner (default: thermal)",
    )
    add(
        "--fleet",
        type=Path,
        metavar="FILE",
        help="for `--scenario fleet`: the output of `report --json` (default: the ledger)",
    )
    add("--plot", type=Path, metavar="FILE.svg", help="also plot wear against latency")
    add("--html", type=Path, metavar="FILE", help="also write one self-contained page with plots")
    add("--json", action="store_true", help="print every figure as JSON")
    add_ledger_options(parser)


def run(args: argparse.Namespace) -> int:
    policies: list[str] = list(dict.fromkeys(args.policy or USUAL))
    count = args.runs or (RUNS_FOR_A_TABLE if len(policies) > 1 and not args.json else 1)
    seeds = list(range(args.seed, args.seed + count))
    if args.plot and (args.plot.suffix.lower() != ".svg" or not args.plot.parent.is_dir()):
        raise ThermoledgerError(f"{args.plot}: --plot needs a name ending in .svg, in a directory")
    if args.html:
        check_destination(args.html, [args.trace, args.fleet])
    trace = read_trace(args.trace) if args.trace else None
    workload = Workload(
        args.load, args.duration, args.warmup, args.high_share, args.interval, trace
    )
    scenarios = {
        seed: replace(scenario, clock_curve=CURVES[args.clock_curve])
        for seed, scenario in _scenarios(args, seeds).items()
    }
    strategies = _strategies(args, policies)
    with Progress("simulating") as progress:
        runs = run_study(scenarios, workload, strategies, progress)
    document = {
        "format": 1,
        "simulated": True,
        "scenario": args.scenario,
        "gpus": len(scenarios[args.seed].gpus),
        "load": args.load,
        "clock_curve": args.clock_curve,
        "trace": args.trace.name if args.trace else None,
        "duration_s": args.duration,
        "seeds": seeds,
        **policy_results(runs, policies),
        "trade": trade_results(runs) if args.plot else None,
    }
    if args.html:
        _write_page(args.html, document, {policy: runs[policy][0].die_c for policy in policies})
    if args.json:
        print(json.dumps(document, indent=2, allow_nan=False))
    else:
        from thermoledger.cli.render.simulation import print_results

        print_results(document)
    if args.plot:
        args.plot.write_text(trade_svg(document), encoding="utf-8")
    return 0


def _write_page(path: Path, document: Document, die_c: dict[str, dict[str, Floats]]) -> None:
    from thermoledger.cli.render.simulation import FIGURES
    from thermoledger.pages.simulation import simulation_page

    trade = trade_svg(document) if document["trade"] else None
    page = simulation_page(document, die_c, FIGURES, trade)
    path.write_text(page, encoding="utf-8")


def _scenarios(args: argparse.Namespace, seeds: list[int]) -> dict[int, Scenario]:
    if args.scenario != OWN_FLEET:
        if args.fleet:
            raise ThermoledgerError(f"--fleet goes with `--scenario {OWN_FLEET}`")
        return {seed: SCENARIOS[args.scenario](seed) for seed in seeds}
    if args.fleet:
        scenario, left_out = fleet_scenario(read_fleet(args.fleet), str(args.fleet))
    else:
        scenario, left_out = fleet_scenario(_ledger_fleet(args), "the ledger")
    if left_out:
        warn(f"left out for lack of a fitted model: {len(left_out)} GPUs, such as {left_out[0]}")
    return dict.fromkeys(seeds, scenario)


def _ledger_fleet(args: argparse.Namespace) -> object:
    from thermoledger.cli.commands.status import window_end_s
    from thermoledger.control.figures_json import fleet_json, plain
    from thermoledger.ledger.queries.status import fleet_status

    with open_chosen_ledger(args) as ledger:
        ledger.load_journal()
        return plain(fleet_json(fleet_status(ledger, window_end_s(ledger, "last"))))


def _strategies(args: argparse.Namespace, policies: list[str]) -> dict[str, Strategy]:
    file = SettingsFile(args.config)
    placement = file.section("placement", PlacementSettings, shadow=False)
    cooldown = file.section("cooldown", CooldownSettings)
    ceilings = file.section("ceilings", CeilingSettings)

    def strategy(name: str) -> Strategy:
        planned = args.cooldowns in ("all", "thermal" if name == "ceilings" else name)
        return named_strategy(name, placement, cooldown if planned else None, ceilings)

    strategies: dict[str, Strategy] = {policy: strategy(policy) for policy in policies}
    if args.plot:
        strategies |= {BASELINE: strategy("least-loaded"), **trade_strategies(strategy("thermal"))}
    return strategies
