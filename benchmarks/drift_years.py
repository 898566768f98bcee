"""Drift on years of real servers, and on hourly means: python -m benchmarks.drift_years.

Four servers of Cornell's BioHPC (charlottegressel/dc_workload_pipeline, MIT) logged their GPUs
every hour for one to three years. They carry no health labels. Diagnosis sees them up to each
month's start, as one fleet and each alone, and every drift is printed beside what the rows show at
equal power. Simulated fleets, reduced to hourly means, show what such data can still reveal.

`--days 1 12 24` cuts each month three times instead of once.
"""

import argparse
import tarfile
import tempfile
from datetime import UTC, date, timedelta
from pathlib import Path

import numpy as np

from tests.support.components import DATA_DIR
from thermoledger.diagnosis.daily.days import joined
from thermoledger.logs.options import LogNotes, LogOptions
from thermoledger.logs.reader import read_logs
from thermoledger.model.devices import gpu_device
from thermoledger.model.series import Series, Track
from thermoledger.sim.ageing import AgeingFleet, Fault, racked_devices
from thermoledger.sim.ageing_trials import Trial

ARCHIVE = "years/biohpc-four-servers.tar.xz"
DAY_S, HOUR_S = 86_400, 3600
EPOCH = date(1970, 1, 1)


def read_servers(path, temperature="tempmax"):
    """As `report` reads them. It takes each hour's maximum unless told to take the mean."""
    options = LogOptions(columns=((temperature, "die"),), timezone=UTC)
    pieces = {}
    with tempfile.TemporaryDirectory() as folder, tarfile.open(path) as archive:
        archive.extractall(folder, filter="data")
        for file in sorted(Path(folder).rglob("*.txt")):
            device = gpu_device(host=file.name.partition("_")[0])
            pieces[device] = list(read_logs([str(file)], options, LogNotes()))
    return [Series(device, joined(own).tracks) for device, own in pieces.items()]


def by_day(series):
    for day in np.unique(series.tracks["die"].time_s // DAY_S):
        yield series.between(day * DAY_S, (day + 1) * DAY_S)


def drifts(servers, days_of_month=(1,)):
    """For every server at every cut: the date, the server, and its drift finding or None."""
    trial = Trial(day for server in servers for day in by_day(server))
    by_id = {server.device.id: server for server in servers}
    for day in range(trial.first_day + 1, int(max(s.last_s for s in servers) // DAY_S) + 2):
        if (when := EPOCH + timedelta(day)).day in days_of_month:
            for key, device in trial.after(day - trial.first_day).devices.items():
                found = (f for f in device.findings if f.kind in ("cooling_drift", "zone_drift"))
                yield when, by_id[key], next(found, None)


def rows_hotter_k(server, when):
    """The last week against the first month, at the powers that both have, in 10% steps."""
    die, power = server.tracks["die"], server.tracks["power_w"]
    power_w = np.interp(die.time_s, power.time_s, power.values).clip(min=1)
    end_s, step = (when - EPOCH).days * DAY_S, np.rint(10 * np.log(power_w))
    first = die.time_s < die.time_s[min(24 * 30, len(die) - 1)]
    last = (die.time_s < end_s) & (die.time_s >= end_s - 7 * DAY_S)
    changes_k = [
        np.median(die.values[last & (step == each)]) - np.median(die.values[first & (step == each)])
        for each in np.intersect1d(step[first], step[last])
    ]
    return np.median(changes_k) if changes_k else np.nan


def hourly(series):
    time_s = series.first_s + HOUR_S * np.arange(24.0)
    means = {
        name: series.tracks[name].values.reshape(24, -1).mean(axis=1) for name in ("die", "power_w")
    }
    return Series(series.device, {n: Track(time_s, v, HOUR_S) for n, v in means.items()})


def print_simulated(seeds):
    devices, found, false = racked_devices(1, 1, 8), [], []
    for seed in seeds:
        fault = Fault("paste", [devices[0].id], 14.5, 0.25)
        trial = Trial(map(hourly, AgeingFleet(devices, 22, seed=seed, faults=[fault]).days()))
        sick, *healthy = trial.causes_after(22).values()
        found.append(any(kind == "cooling_drift" for kind, _ in sick))
        false += map(bool, healthy)
    print(f"Simulated hourly means: paste +25% found within a week in {sum(found)} of {len(found)}")
    print(f"  false alarms: {sum(false)} of {len(false)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, nargs="+", default=[1], help="of each month, to cut at")
    parser.add_argument("--temperature", choices=("tempmax", "tempave"), default="tempmax")
    args = parser.parse_args()
    servers = read_servers(DATA_DIR / ARCHIVE, args.temperature)
    for name, fleets in (("As one fleet", [servers]), ("Each alone", [[s] for s in servers])):
        cuts = [cut for fleet in fleets for cut in drifts(fleet, args.days)]
        raised = [cut for cut in cuts if cut[2]]
        print(f"{name}: drift at {len(raised)} of {len(cuts)} cuts")
        for when, server, finding in raised:
            print(f"  {when} {server.device.host}: {finding.reason}")
            print(f"    The rows show {rows_hotter_k(server, when):+.1f} K at equal power.")
    print_simulated(range(500, 510))


if __name__ == "__main__":
    main()
