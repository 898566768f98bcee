"""The tables of docs/simulator.md: `python -m benchmarks.policies [CASE]... [--seeds N]`.

Every figure is simulated. All the cases take about a quarter of an hour of one core.
The policy was tuned on seeds from 101 on, so the seeds here, from 1 on, are held out.
"""

import argparse
import functools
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
    ("ceilings, costly", "ceilings", "costly"),
    ("least-queued", "least-queued", "cheap"),
    ("fixed-cap", "fixed-cap", "cheap"),
)
COLUMNS = {
    "throttle_s": "Throttle time",
    "worst_wear_hours": "Worst wear",
    "ttft_p99_s": "p99 first token",
    "latency_p99_s": "p99 latency",
    "energy_kwh": "Energy",
    "mean_reference_cycles": "Die fatigue",
    "mean_package_reference_cycles": "Package fatigue",
}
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


def percent(estimate, with_margin):
    if estimate is None:
        return "–"
    margin = f" ±{estimate.margin:.0f}" if with_margin and estimate.margin is not None else ""
    return f"{estimate.value:+.1f}{margin}".replace("-", "−")


def print_row(*cells):
    print(f"|{'|'.join(cells)}|", flush=True)


def print_case(case, load, args):
    baseline = outcomes(case, load, "least-loaded", "cheap", args)
    means = [estimates(baseline)[name].value for name in COLUMNS]
    cells = (f"*{mean:,.0f}*" if mean >= 100 else f"*{mean:.3g}*" for mean in means)
    print_row(f"`{case}`", f"{load:.0%}", "*least-loaded*", *cells)
    for label, name, curve in ROWS:
        if name not in args.skip:
            runs = outcomes(case, load, name, curve, args)
            changed = changes(runs, baseline)
            if unfinished := sum(r.figures["offered"] - r.figures["completed"] for r in runs):
                label += f" ({unfinished} unfinished)"
            print_row("", "", label, *(percent(changed[c], c in WITH_MARGIN) for c in COLUMNS))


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
    print_row("Case", "Load", "Strategy", *COLUMNS.values())
    print_row(*["---"] * (3 + len(COLUMNS)))
    for case in args.cases or CASES:
        for load in LOADS:
            print_case(case, load, args)
    print(f"\n{time.process_time():.0f} CPU seconds")


if __name__ == "__main__":
    main()
