"""The tables of docs/simulator.md: `python -m benchmarks.policies [GROUP]... [--seeds N]`.

Every figure is simulated. The default group, air-rack, takes two or three minutes of CPU.
The policy was tuned on seeds from 101 on, so the seeds here, from 1 on, are held out.
"""

import argparse
import functools
import itertools
import time
from dataclasses import dataclass

from tests.support.components import DATA_DIR
from thermoledger.control.cooldown.settings import CooldownSettings
from thermoledger.control.placement.settings import POLICIES, PlacementSettings
from thermoledger.sim.outcome import Outcome
from thermoledger.sim.run import Strategy, Workload, simulate
from thermoledger.sim.scenarios import SCENARIOS
from thermoledger.sim.study import changes, estimates, run_study
from thermoledger.sim.traces import read_trace

LOADS = (0.7, 0.85)
LEAST_LOADED = PlacementSettings(policy="least-loaded")
THERMAL = Strategy(PlacementSettings(), CooldownSettings())
COLUMNS = {
    "throttle_s": "Throttle time",
    "worst_wear_hours": "Worst wear",
    "worst_minutes_above": "Worst minutes above 75 °C",
    "latency_p99_s": "p99 latency",
    "ttft_p99_s": "p99 first token",
    "mean_reference_cycles": "Die fatigue",
    "mean_package_reference_cycles": "Package fatigue",
}


@dataclass(frozen=True)
class Case:
    label: str
    scenario: str = "air-rack"
    strategy: Strategy = THERMAL
    trace: str | None = None
    high_share: float = 0.0
    interval_s: int = 1


GROUPS = {
    "air-rack": [Case("`air-rack`")],
    "priority": [
        Case("`air-rack`", high_share=0.2),
        Case("`cooling-failure`", "cooling-failure", high_share=0.2),
    ],
    "scenarios": [Case(f"`{name}`", name) for name in SCENARIOS if name != "air-rack"],
    "traces": [
        Case("`air-rack`, Azure trace", trace="azure-2023-conv.csv"),
        Case("`air-rack`, Mooncake trace", trace="mooncake-conversation.jsonl.xz"),
    ],
    "cooldowns": [
        Case("Half load", strategy=Strategy(LEAST_LOADED, CooldownSettings())),
        Case("No new requests", strategy=Strategy(LEAST_LOADED, CooldownSettings(share=0))),
    ],
    "readings": [Case(f"`air-rack`, a reading every {s} s", interval_s=s) for s in (5, 30)],
}


@functools.cache
def outcomes(scenario, load, trace, strategy, high_share, interval_s, seeds):
    requests = read_trace(DATA_DIR / "llm-traces" / trace) if trace else None
    workload = Workload(load, high_share=high_share, interval_s=interval_s, trace=requests)
    scenarios = {seed: SCENARIOS[scenario](seed) for seed in range(1, seeds + 1)}
    return run_study(scenarios, workload, {"": strategy})[""]


def print_table(header, rows):
    print(f"\n|{'|'.join(header)}|\n{'|---' * len(header)}|")
    for row in rows:
        print(f"|{'|'.join(row)}|", flush=True)


def percent(estimate):
    if estimate is None:
        return "–"
    margin = "" if estimate.margin is None else f" ±{estimate.margin:.1f}"
    return f"{estimate.value:+.1f}{margin}".replace("-", "−")


def baseline_of(case, load, seeds):
    # Least-loaded reads neither priorities nor sensors, so one baseline serves them all.
    return outcomes(case.scenario, load, case.trace, Strategy(LEAST_LOADED), 0.0, 1, seeds)


def runs_of(case, load, seeds):
    plant = case.scenario, load, case.trace
    return outcomes(*plant, case.strategy, case.high_share, case.interval_s, seeds)


def change_cells(case, load, seeds):
    runs = runs_of(case, load, seeds)
    changed, means = changes(runs, baseline_of(case, load, seeds)), estimates(runs)
    unfinished = means["offered"].value - means["completed"].value
    counts = f"{means['cooldowns'].value:.1f}", f"{unfinished:.0f}"
    return *(percent(changed[name]) for name in COLUMNS), *counts


def baseline_cells(case, load, seeds):
    means = estimates(baseline_of(case, load, seeds))
    values = (means[name].value for name in COLUMNS)
    return (f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in values)


def priority_cells(case, load, seeds):
    runs = runs_of(case, load, seeds)

    def latencies(name):
        return [Outcome({"p99": each.figures[f"{name}_latency_p99_s"]}, {}, {}) for each in runs]

    steps = (estimates(runs)[f"{name}_throttled_steps"].value for name in ("high", "normal"))
    later = changes(latencies("high"), latencies("normal"))["p99"]
    return *(f"{1000 * each:.3g}" for each in steps), percent(later)


def print_group(cases, seeds):
    def rows(cells):
        for case, load in itertools.product(cases, LOADS):
            yield case.label, f"{load:.0%}", *cells(case, load, seeds)

    names = COLUMNS.values()
    print_table(["Change in %", "Load", *names, "Cooldowns", "Unfinished"], rows(change_cells))
    print_table(["Under `least-loaded`", "Load", *names], rows(baseline_cells))
    if cases[0].high_share:
        steps = "Throttled steps per 1,000 requests, high", "The rest"
        print_table(["", "Load", *steps, "p99 of high against the rest, %"], rows(priority_cells))


def print_speed():
    print("\n|Policy|CPU seconds for an hour of `air-rack` at 85%, and its warm-up|\n|---|---|")
    for policy in POLICIES:
        strategy = THERMAL if policy == "thermal" else Strategy(PlacementSettings(policy=policy))
        started_s = time.process_time()
        simulate(SCENARIOS["air-rack"](1), Workload(0.85), strategy, 1)
        print(f"|`{policy}`|{time.process_time() - started_s:.1f}|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(GROUPS)}, speed")
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    if unknown := set(args.groups) - {*GROUPS, "speed"}:
        parser.error(f"there is no group {unknown.pop()!r}")
    for group in args.groups or ["air-rack"]:
        if group == "speed":
            print_speed()
        else:
            print_group(GROUPS[group], args.seeds)


if __name__ == "__main__":
    main()
