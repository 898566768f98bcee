"""Detection and false alarms on simulated fleets: python -m benchmarks.drift [--interval S].

Every run has 14 healthy days and then 14 with its faults, which begin at a random hour of the
first. Diagnosis runs after each day, and a device counts as a false alarm if it has a finding on
any of them. Thresholds were tuned on seeds below 1000 and 70000 to 70017, not on the default ones.
The peer is the obvious detector: the day's fitted resistance 5% above its own 14-day mean.

There are 18 fleets of each kind, with whole-degree readings, closed-loop fans, and daily and
seasonal swings of the inlet. A fault counts as found only with the right cause and no other. A few
Sparks reach their stated limit, and their `overheating` is not counted as a false alarm.
"""

import argparse
from collections import defaultdict

import numpy as np

from thermoledger.sim.ageing import SPARK, AgeingFleet, Fault, racked_devices
from thermoledger.sim.ageing_trials import Trial

HEALTHY_DAYS, ALL_DAYS = 14, 28
PASTE = ("cooling_drift", "paste")
# A simulated Spark in a warm room does reach its stated limit, which is no false alarm of drift.
AT_LIMIT = ("overheating", "limit")
RAMP_PER_DAY = 0.01
UPHEAVALS = (("inlet", 5.0), ("inlet", -5.0), ("load", 0.5), ("load", -0.5))


def watch(fleet):
    trial = Trial(fleet.days())
    return trial, findings_by_day(trial, fleet.day_count)


def findings_by_day(trial, last_day):
    days = range(HEALTHY_DAYS + 1, last_day + 1)
    return {d: {k: own - {AT_LIMIT} for k, own in trial.causes_after(d).items()} for d in days}


def found_by(seen, key, expected, last_day):
    """Rightly attributed by then, and given no other cause of drift before or at that time."""
    causes = set().union(*(seen[day][key] for day in seen if day <= last_day))
    return {cause for cause in causes if cause[0] != "hot_peer"} == {expected}


def naive_alarm(trial, key):
    fits = [o.model.resistance_k_per_w for o in trial.observations[key] if o.model]
    return max(fits[HEALTHY_DAYS:]) > 1.05 * np.mean(fits[:HEALTHY_DAYS])


def fleet_trial(seed, interval_s, score):
    rng = np.random.default_rng(seed)
    devices = racked_devices(racks=4, hosts_per_rack=1)
    ids = [device.id for device in devices]
    start = HEALTHY_DAYS + rng.random()
    zone, others = ids[:8], rng.permuted(np.reshape(ids[8:], (3, 8)), axis=1)
    steps, ramps, reloaded = (others[:, 0].tolist(), others[:, 1].tolist(), others[:, 2].tolist())
    # 22% of the heatsink's resistance is 10% of the whole.
    zone_fault = [None, ("airflow", 0.22), ("inlet", 3.0)][seed % 3]
    faults = [
        Fault("paste", steps, start, 0.10),
        Fault("paste", ramps, start, per_day=RAMP_PER_DAY),
        Fault("load", reloaded, start, -0.4),
        *([Fault(zone_fault[0], zone, start, zone_fault[1])] if zone_fault else []),
    ]
    fleet = AgeingFleet(
        devices, ALL_DAYS, interval_s, seed, faults=faults, reports_fans=seed % 2 == 0
    )
    trial, seen = watch(fleet)
    for key in ids:
        if key in steps:
            score["paste +10%, within 3 days"].append(found_by(seen, key, PASTE, start + 3))
        elif key in ramps:
            score["paste +1% a day, before 15%"].append(found_by(seen, key, PASTE, ALL_DAYS))
        elif key in zone and zone_fault:
            name = "zone airflow +10%" if zone_fault[0] == "airflow" else "zone inlet +3 K"
            expected = ("zone_drift", zone_fault[0])
            score[f"{name}, within 3 days"].append(found_by(seen, key, expected, start + 3))
        else:
            score["false alarms"].append(any(day[key] for day in seen.values()))
            score["false alarms of the peer"].append(naive_alarm(trial, key))


def dust_trial(seed, interval_s, score):
    devices = racked_devices(racks=2, hosts_per_rack=1, gpus_per_host=4)
    ids = [device.id for device in devices]
    start = HEALTHY_DAYS + np.random.default_rng(seed).random()
    faults = [Fault("airflow", ids, start, 0.22)]
    _, seen = watch(AgeingFleet(devices, HEALTHY_DAYS + 3, interval_s, seed, faults=faults))
    dust = ("zone_drift", "dust")
    score["fleet-wide dust +10%, within 3 days"] += [
        found_by(seen, k, dust, start + 3) for k in ids
    ]


def upheaval_trial(seed, interval_s, score):
    """Everything changes at once, and nothing is wrong."""
    devices = racked_devices(racks=1, hosts_per_rack=1, gpus_per_host=4)
    start = HEALTHY_DAYS + np.random.default_rng(seed).random()
    kind, size = UPHEAVALS[seed % len(UPHEAVALS)]
    faults = [Fault(kind, [device.id for device in devices], start, size)]
    _, seen = watch(AgeingFleet(devices, ALL_DAYS, interval_s, seed, faults=faults))
    score["false alarms: all rooms or loads change"] += [
        any(day[device.id] for day in seen.values()) for device in devices
    ]


def spark_trial(seed, interval_s, score):
    """Six Sparks share the weather, and each is diagnosed as if it were the only one."""
    devices = racked_devices(1, 1, 6, SPARK)
    start = HEALTHY_DAYS + np.random.default_rng(seed).random()
    steps, ramps, warmed = np.reshape([device.id for device in devices], (3, 2)).tolist()
    faults = [
        Fault("paste", steps, start, 0.10),
        Fault("paste", ramps, start, per_day=RAMP_PER_DAY),
        Fault("inlet", warmed, start, 6.0),
    ]
    days = list(AgeingFleet(devices, ALL_DAYS, interval_s, seed, plant=SPARK, faults=faults).days())

    def alone(key, last_day=ALL_DAYS):
        return findings_by_day(Trial([d for d in days if d.device.id == key][:last_day]), last_day)

    for key in steps:
        found = found_by(alone(key, HEALTHY_DAYS + 3), key, PASTE, start + 3)
        score["lone Spark: paste +10%, within 3 days"].append(found)
    for key in ramps:
        score["lone Spark: +1% a day, before 15%"].append(
            found_by(alone(key), key, PASTE, ALL_DAYS)
        )
    for key in warmed:
        score["lone Spark: false alarms, room +6 K"].append(
            any(d[key] for d in alone(key).values())
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--interval", type=int, default=60, help="seconds between readings")
    parser.add_argument("--first-seed", type=int, default=90_000)
    parser.add_argument("--fleets", type=int, default=18)
    args = parser.parse_args()
    score = defaultdict(list)
    for seed in range(args.first_seed, args.first_seed + args.fleets):
        for trial in (fleet_trial, dust_trial, upheaval_trial, spark_trial):
            trial(seed, args.interval, score)
    print(f"Simulated, read every {args.interval} s, {args.fleets} seeds from {args.first_seed}")
    for name, outcomes in sorted(score.items()):
        print(f"{name:42}{sum(outcomes):5} of {len(outcomes):<5}{np.mean(outcomes):7.1%}")


if __name__ == "__main__":
    main()
