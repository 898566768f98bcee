"""What diagnosis costs a server with 10,000 GPUs: python -m benchmarks.diagnosis_cost.

Each job is timed once in CPU time, and divided by the period at which `serve` runs it. Eight
simulated fortnights are repeated to fill a year and a fleet.
"""

import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
from msgspec import structs

from thermoledger.diagnosis.daily.digest import digest, thinned
from thermoledger.diagnosis.daily.observation import DAY_S
from thermoledger.diagnosis.fleet import compare, diagnose
from thermoledger.diagnosis.presence import Seen
from thermoledger.diagnosis.settings import DiagnosisSettings
from thermoledger.diagnosis.survey import Subject, Survey
from thermoledger.diagnosis.upkeep.fatigue import Usage
from thermoledger.ledger.diagnosis.days import (
    day_of,
    observe_again,
    store_observations,
    stored_observations,
)
from thermoledger.ledger.diagnosis.stored import load_diagnosis, store_diagnosis
from thermoledger.ledger.ledger import open_ledger
from thermoledger.model.topology import Topology
from thermoledger.server.state import diagnosis_jobs as periods
from thermoledger.sim.ageing import AgeingFleet, racked_devices
from thermoledger.sim.ageing_trials import Trial

GPUS = 10_000
REFITS = 20
shares = []


def main():
    trial = Trial(AgeingFleet(racked_devices(1, 1, 8), 14).days())
    years = [
        [structs.replace(days[day % 14], day=day) for day in range(365)]
        for days in trial.observations.values()
    ]
    with tempfile.TemporaryDirectory() as folder, open_ledger(Path(folder)) as ledger:
        refit(ledger, years[0])
        fleet(ledger, years)
    print(f"In all: {sum(shares):.1%} of a core")


def refit(ledger, year):
    """At noon, when half of the day's readings are there, as on average."""
    day = next(AgeingFleet(racked_devices(1, 1, 1), 1, interval_s=5).days())
    key = day.device.id
    ledger.add(day.between(day.first_s, day.first_s + DAY_S / 2))
    store_observations(ledger, key, year)
    with timed(f"Refitting {REFITS} GPUs", REFITS * periods.DIGEST_PERIOD_S):
        for _ in range(REFITS):
            known = stored_observations(ledger, key)
            thinned(
                digest(key, observe_again(ledger, key, [day_of(day.first_s)], known), (), 75), 364
            )


def fleet(ledger, years):
    seen, now = Seen(0, 365 * DAY_S), {"die": 60.0, "memory": 64.0, "power_w": 400.0}
    usage, before_mb = Usage(365 * DAY_S, 100, 1000), resident_mb()
    with timed("Digesting a year of each, after a start"):
        subjects = [
            Subject(
                device,
                seen,
                thinned(digest(device.id, years[n % 8], (), 75), 364),
                now,
                tuple(now),
                usage,
                usage,
            )
            for n, device in enumerate(racked_devices(GPUS // 40, 5, 8))
        ]
    arguments = subjects, seen.last_s, DiagnosisSettings(), Topology()
    with timed("Comparing", GPUS * periods.COMPARE_S_PER_DEVICE):
        compared = compare(Survey(*arguments))
    with timed("Refreshing and storing the rest", GPUS * periods.DIAGNOSE_S_PER_DEVICE):
        found = diagnose(Survey(*arguments), compared=compared)
        store_diagnosis(ledger, found, seen.last_s)
    print(f"Memory held: {resident_mb() - before_mb:.0f} MB")
    with timed("Loading the stored diagnosis"):
        assert len(load_diagnosis(ledger).fleet.devices) == GPUS


@contextmanager
def timed(what, period_s=None):
    started_s = time.process_time()
    yield
    cost_s = time.process_time() - started_s
    if period_s:
        shares.append(cost_s / period_s)
    print(f"{what}: {cost_s:.2f} s" + (f", {shares[-1]:.2%} of a core" if period_s else ""))


def resident_mb():
    return psutil.Process().memory_info().rss / 1e6


if __name__ == "__main__":
    main()
