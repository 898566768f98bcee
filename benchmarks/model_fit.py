"""The thermal model's error on real logs, and its speed: python -m benchmarks.model_fit.

Each log is fitted on its first half. The model then runs freely over the second, from power alone.
The peer is the usual one-node ARX regression, given the same test. Logs are read from
REAL_DATA_DIR.
"""

import time

import numpy as np
from scipy.signal import lfilter

from tests.support.components import DATA_DIR
from thermoledger.diagnosis.daily.days import joined
from thermoledger.diagnosis.daily.observe import observe
from thermoledger.diagnosis.thermal.fit import fit_model, free_run_c
from thermoledger.diagnosis.thermal.grid import make_grid
from thermoledger.logs.options import LogNotes, LogOptions
from thermoledger.logs.reader import read_logs
from thermoledger.model.series import Series, Track
from thermoledger.sim.ageing import AgeingFleet, racked_devices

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


if __name__ == "__main__":
    print_errors()
    print_speed()
