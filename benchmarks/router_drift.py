"""How often simulated weeks raise `latency_drift`: `python -m benchmarks.router_drift`.

The weeks have a daily cycle of load, which stays steady or ends 30% up or down. The slowdown that
is reported is smaller than the true one, because it runs from the middle of the baseline to the
middle of the last days.
"""

import statistics

from tests.router.weeks import CONTROLS, latency_events, ramp
from thermoledger.diagnosis.drift.latency import latency_drifts

NOW_S = 1.8e9
SEEDS = range(100, 120)


def slowdowns_pct(days, **changes):
    histories = (latency_events(days, NOW_S, seed, **changes) for seed in SEEDS)
    drifts = [drift for events in histories for drift in latency_drifts(events, NOW_S)]
    return [drift.numbers["slowdown_pct"] for drift in drifts]


def main():
    print("|Case|Flagged|Median slowdown reported|\n|---|---|---|")
    for days in (14, 28, 84):
        for load in (0, -0.3, 0.3):
            found = slowdowns_pct(days, slow=ramp(0.1, days), busy=ramp(load, days))
            case = f"10% slower over {days} days, load {load:+.0%}"
            print(f"|{case}|{len(found)} of {len(SEEDS)}|{statistics.median(found or [0]):.1f}%|")
    for case, changes in CONTROLS.items():
        print(f"|28 days, {case}|{len(slowdowns_pct(28, **changes))} of {len(SEEDS)}||")


if __name__ == "__main__":
    main()
