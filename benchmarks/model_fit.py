"""The thermal model's error on real logs, and its speed: python -m benchmarks.model_fit.

Each log is fitted on its first half. The model then runs freely over the second, from power alone.
The peer is the usual one-node ARX regression, given the same test. Logs are read from
REAL_DATA_DIR.
"""

import time
from contextlib import contextmanager

import numpy as np
import psutil
from msgspec import structs
from scipy.signal import lfilter

from tests.support.components import DATA_DIR
from thermoledger.diagnosis.daily.days import joined
from thermoledger.diagnosis.daily.digest import digest, thinned
from thermoledger.diagnosis.daily.observation import DAY_S
from thermoledger.diagnosis.daily.observe import observe
from thermoledger.diagnosis.fleet import compare, diagnose
from thermoledger.diagnosis.presence import Seen
from thermoledger.diagnosis.settings import DiagnosisSettings
from thermoledger.diagnosis.survey import Subject, Survey
from thermoledger.diagnosis.thermal.fit import fit_model, free_run_c
from thermoledger.diagnosis.thermal.grid import make_grid
from thermoledger.logs.options import LogNotes, LogOptions
from thermoledger.logs.reader import read_logs
from thermoledger.model.series import Series, Track
from thermoledger.model.topology import Topology
from thermoledger.sim.ageing import AgeingFleet, racked_devices
from thermoledger.sim.ageing_trials import Trial

TARGETS_K = {
    "nvidia-smi-csv/h100x8-training-33min.csv": 2.0,
    "custom-csv/gb10-gemma31b-2h.csv": 2.4,
    "custom-csv/gb10-muse30b-3h.csv": 2.4,
    "nvidia-smi-csv/single-gpu-hot-40h.csv.xz": 0.8,
}


def read_gpus(path):
    pieces = {}
    for series in read_logs([str(path)], LogOptions(), LogNotes()):
        pieces.setdefault(series.device.id, []).append(series)
    return [joined(found) for found in pieces.values()]


def held_out_error_k(series):
    power, die = series.tracks["power_w"], series.tracks["die"]
    half = len(die) // 2
    fit = fit_model(make_grid(power.select(slice(half)), die.select(slice(half))))
    return _rms((free_run_c(fit, power) - die.values)[half:])


def arx_error_k(series):
    power_w, die_c = series.tracks["power_w"].values, series.tracks["die"].values
    half = len(die_c) // 2
    inputs = np.stack((die_c[: half - 1], power_w[1:half], np.ones(half - 1)), axis=1)
    kept, gain, offset = np.linalg.lstsq(inputs, die_c[1:half])[0]
    run_c, _ = lfilter([1], [1, -kept], gain * power_w + offset, zi=[kept * die_c[0]])
    return _rms((run_c - die_c)[half:])


def _rms(errors):
    return float(np.sqrt(np.mean(errors**2)))


def print_errors():
    print(f"{'RMS error in K, median GPU':44}{'ours':>6}{'ARX':>6}{'target':>8}")
    for name, target_k in TARGETS_K.items():
        if not (DATA_DIR / name).exists():
            print(f"{name:44}not under REAL_DATA_DIR")
            continue
        gpus = read_gpus(DATA_DIR / name)
        ours, arx = (np.median(list(map(error, gpus))) for error in (held_out_error_k, arx_error_k))
        print(f"{name:44}{ours:6.2f}{arx:6.2f}{target_k:8.1f}")


def print_speed():
    day = next(AgeingFleet(racked_devices(1, 1, 1), 1, interval_s=5).days())
    time_s = day.first_s + np.arange(86_400.0)
    tracks = {name: Track(time_s, t.values.repeat(5), 1.0) for name, t in day.tracks.items()}
    started_s = time.process_time()
    for _ in range(50):
        observe(Series(day.device, tracks), 0)
    print(f"Observing a device-day at 1 Hz: {(time.process_time() - started_s) * 20:.1f} ms")


def print_fleet_cost():
    """Eight simulated fortnights, repeated to fill a year and a fleet, as a server holds them."""
    trial = Trial(AgeingFleet(racked_devices(1, 1, 8), 14).days())
    years = [
        [structs.replace(days[day % 14], day=day) for day in range(365)]
        for days in trial.observations.values()
    ]
    seen, now = Seen(0, 365 * DAY_S), {"die": 60.0, "memory": 64.0, "power_w": 400.0}
    devices, settings = racked_devices(250, 5, 8), DiagnosisSettings()
    before_mb = _resident_mb()
    with _timed("Digesting a year of each of 10,000 GPUs"):
        subjects = [
            Subject(device, seen, thinned(digest(device.id, years[n % 8], (), 75), 364), now)
            for n, device in enumerate(devices)
        ]
    with _timed("Comparing them"):
        compared = compare(Survey(subjects, seen.last_s, settings, Topology()))
    with _timed("Refreshing the rest of their diagnosis"):
        found = diagnose(Survey(subjects, seen.last_s, settings, Topology()), compared=compared)
    print(f"Memory held for {len(found.devices):,}: {_resident_mb() - before_mb:.0f} MB")


@contextmanager
def _timed(what):
    started_s = time.process_time()
    yield
    print(f"{what}: {time.process_time() - started_s:.1f} s")


def _resident_mb():
    return psutil.Process().memory_info().rss / 1e6


if __name__ == "__main__":
    print_errors()
    print_speed()
    print_fleet_cost()
