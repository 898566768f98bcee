"""Each strategy against `least-loaded`: `python -m benchmarks.policies [CASE]... [--seeds N]`.

With no arguments it prints docs/routing-results.csv, in about half an hour of one core.
Every figure is simulated. The policy was tuned on seeds from 101 on, so the seeds here, from 1 on,
are held out. A run counts 10 minutes after 200 s of warm-up, or 20 minutes with four backends or
fewer. That is too short for much debt, so no cooldown starts and ceilings stay near their highest.

The baseline's row is in the columns' own units, and the rows under it are changes from it in
percent. A margin is half of a 95% interval. An empty cell means that the baseline had none. Clocks
follow the cheap curve unless the strategy says costly.
"""

import argparse
import functools
import sys
import time
from dataclasses import replace

from tests.support.components import DATA_DIR
from thermoledger.control.ceilings.settings import CeilingSettings
from thermoledger.control.cooldown.settings import CooldownSettings
from thermoledger.control.placement.settings import PlacementSettings
from thermoledger.sim.clocks import CURVES
from thermoledger.sim.run import Workload, named_strategy, simulate
from thermoledger.sim.scenarios import SCENARIOS
from thermoledger.sim.study import changes, estimates
from thermoledger.sim.traces import read_trace

LOADS = (0.7, 0.85)
TRACES = {"azure": "azure-2023-conv.csv", "mooncake": "mooncake-conversation.jsonl.xz"}
CASES = (
    *SCENARIOS,
    *(f"{fleet}+{trace}" for fleet in ("air-rack", "node-rack") for trace in TRACES),
)
# A row's label, its strategy and its clock curve.
ROWS = (
    ("thermal", "thermal", "cheap"),
    ("ceilings", "ceilings", "cheap"),
    ("ceilings-costly", "ceilings", "costly"),
    ("least-queued", "least-queued", "cheap"),
    ("fixed-cap", "fixed-cap", "cheap"),
)
COLUMNS = (
    "throttle_s",
    "worst_wear_hours",
    "ttft_p99_s",
    "latency_p99_s",
    "energy_kwh",
    "mean_reference_cycles",
    "mean_package_reference_cycles",
)
WITH_MARGIN = ("ttft_p99_s", "latency_p99_s")


@functools.cache
def trace_of(name):
    return read_trace(DATA_DIR / "llm-traces" / TRACES[name]) if name else None


def outcomes(case, load, name, curve, args):
    fleet, _, trace = case.partition("+")
    cooldown = CooldownSettings() if name in ("thermal", "ceilings") else None
    strategy = named_strategy(name, PlacementSettings(), cooldown, CeilingSettings())
    found = []
    for seed in range(1, args.seeds + 1):
        scenario = replace(SCENARIOS[fleet](seed), clock_curve=CURVES[curve])
        # A small pool needs longer to serve enough requests for a 99th percentile.
        duration_s = args.duration * (1 if len(scenario.backends) > 4 else 2)
        if scenario.failure:  # a quarter of the way in, however long the run is
            failure = replace(scenario.failure, after_s=duration_s / 4)
            scenario = replace(scenario, failure=failure)
        workload = Workload(load, duration_s, args.warmup, trace=trace_of(trace))
        found.append(simulate(scenario, workload, strategy, seed))
    return found


def change_cells(changed):
    for name in COLUMNS:
        yield "" if changed[name] is None else f"{changed[name].value:+.1f}"
    for estimate in (changed[name] for name in WITH_MARGIN):
        yield "" if estimate is None or estimate.margin is None else f"{estimate.margin:.0f}"


def print_row(*cells):
    print(*cells, sep=",", flush=True)


def print_case(case, load, args):
    baseline = outcomes(case, load, "least-loaded", "cheap", args)
    means = (f"{estimates(baseline)[name].value:.3g}" for name in COLUMNS)
    print_row(case, load, "least-loaded", "absolute", *means, *[""] * len(WITH_MARGIN))
    for label, name, curve in ROWS:
        if name not in args.skip:
            runs = outcomes(case, load, name, curve, args)
            if unfinished := sum(r.figures["offered"] - r.figures["completed"] for r in runs):
                label += f" ({unfinished} unfinished)"
            print_row(case, load, label, "change_pct", *change_cells(changes(runs, baseline)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--duration", type=int, default=600)
    parser.add_argument("--warmup", type=int, default=200)
    parser.add_argument("--skip", action="append", default=[], metavar="STRATEGY")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()!r}")
    margins = (f"{name}_margin" for name in WITH_MARGIN)
    print_row("case", "load", "strategy", "unit", *COLUMNS, *margins)
    for case in args.cases or CASES:
        for load in LOADS:
            print_case(case, load, args)
    print(f"{time.process_time():.0f} CPU seconds", file=sys.stderr)


if __name__ == "__main__":
    main()
