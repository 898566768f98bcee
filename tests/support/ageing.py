"""Small simulated histories for diagnosis."""

import numpy as np

from tests.support.series import GPU, MIDNIGHT_S, series_of
from thermoledger.control.figures_json import fleet_json, plain
from thermoledger.ledger.queries.file_report import report_on
from thermoledger.model.settings import SettingsFile


def heated(power_w, step_s=1.0, poles=((0.025, 3.0), (0.05, 60.0)), inlet_c=30.0):
    """An exact RC plant, settled at the first power. Each power leads up to its temperature."""
    die_c = np.zeros(len(power_w)) + inlet_c
    for resistance, tau_s in poles:
        kept, filtered_w = np.exp(-step_s / tau_s), power_w[0]
        for row, watts in enumerate(power_w):
            filtered_w = watts + (filtered_w - watts) * kept
            die_c[row] += resistance * filtered_w
    return die_c


def jobs_w(count, low_w=100, high_w=650, rows_per_job=90, seed=0):
    levels_w = np.random.default_rng(seed).uniform(low_w, high_w, count // rows_per_job + 1)
    return levels_w.repeat(rows_per_job)[:count]


def log_of(power_w, die_c, step_s=1.0, device=GPU, start_s=MIDNIGHT_S, **channels):
    time_s = start_s + step_s * np.arange(len(power_w))
    return series_of(time_s, step_s, device, die=np.rint(die_c), power_w=power_w, **channels)


def reported(pieces, config=None):
    """`report --json`'s devices, by id."""
    return {
        d["id"]: d
        for d in plain(fleet_json(report_on(pieces, SettingsFile(config), {})))["devices"]
    }


def causes(device):
    return {(f["kind"], f["cause"]) for f in device["findings"] if f["kind"] != "maintenance_due"}


def flagged(devices):
    return {key: causes(device) for key, device in devices.items() if device["findings"]}
