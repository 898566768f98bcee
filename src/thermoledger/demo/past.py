"""The rack's three weeks of history. Faults go into the physics; diagnosis has to find them."""

import math
import multiprocessing
import os
import shutil
import signal
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from thermoledger.demo.symptoms import (
    CLOCK_MHZ,
    SLOWDOWN_C,
    Brake,
    LostContact,
    above_die_k_per_w,
    with_symptoms,
)
from thermoledger.diagnosis.daily.observe import observe
from thermoledger.history.tracks import concatenated
from thermoledger.ledger.diagnosis.days import day_of, store_observations
from thermoledger.ledger.ledger import Ledger, open_ledger
from thermoledger.ledger.records.maintenance import Request, record_job
from thermoledger.ledger.records.workloads import store_runs
from thermoledger.model import channels
from thermoledger.model.devices import Device, Limits, gpu_device
from thermoledger.model.series import Series
from thermoledger.model.workloads import Run, Workload
from thermoledger.sim.ageing import DAY_S, H100, AgeingFleet, Fault
from thermoledger.store.copying import copy_ledger

DAYS = 21
HOSTS = ("node1", "node2", "node3", "node4")  # from the bottom of the rack up
GPUS_PER_HOST = 4
DRYING_PASTE = "GPU-sim-node3-2"
DEGRADING_LINK = "GPU-sim-node2-1"
LOOSE_MEMORY_PAD = "GPU-sim-node2-3"
FAILING_FAN = "GPU-sim-node4-1"

_SEED = 3
_INTERVAL_S = 60
_DUSTED_DAY = 9.3
_DUSTING_DAYS = 0.2
_DRYING_DAY = 9
_JOB_S = 9 * 3600
# The fans run flat out, so that one resistance describes a GPU both in the past and live.
_PLANT = replace(H100, name="Simulated GPU", resistance_k_per_w=0.08, full_w=600, fan_band_c=(0, 1))
# Each stored channel lengthens the start. Diagnosis sees every day of all that it uses, as it
# does in a ledger whose old readings have expired.
_STORED_WHOLE = (channels.DIE, channels.POWER_W)
_STORED_LATELY = (
    *(channels.HOTSPOT, channels.MEMORY, channels.NVLINK_CRC, channels.FAN_PCT),
    *(channels.SM_CLOCK_MHZ, channels.THERMAL_THROTTLE, channels.POWER_BRAKE),
)
_STORED_IF_SLOWED = (channels.THERMAL_THROTTLE, channels.SM_CLOCK_MHZ)
_LATELY_S = 1.1 * DAY_S


@dataclass(frozen=True, slots=True)
class Aged:
    """A GPU as its history leaves it."""

    device: Device
    inlet_c: float
    resistance_k_per_w: float
    above_die_k_per_w: dict[str, float]  # by sensor
    fan_pct: float
    link_errors: dict[str, float]  # by channel
    link_errors_per_s: dict[str, float]


def write_past(ledger: Ledger, folder: Path, now_s: float) -> list[Aged]:
    """`folder` is for scratch files."""
    devices = list(_devices())
    start_s = now_s // _INTERVAL_S * _INTERVAL_S - DAYS * DAY_S
    fleet = AgeingFleet(
        devices,
        DAYS,
        _INTERVAL_S,
        _SEED,
        start_s,
        _PLANT,
        list(_faults(devices)),
        reports_fans=True,
        reports_links=True,
    )
    days: dict[Device, list[Series]] = {device: [] for device in devices}
    for series in fleet.days():
        days[series.device].append(series)
    contacts = [
        LostContact(DRYING_PASTE, channels.HOTSPOT, start_s + _DRYING_DAY * DAY_S, 0.0015),
        LostContact(LOOSE_MEMORY_PAD, channels.MEMORY, now_s - 8 * DAY_S, 0.004),
    ]
    brake = Brake(HOSTS[-1], now_s - 3 * 3600, now_s - 2.75 * 3600)
    gpus = [_aged(own[-1], contacts) for own in days.values()]
    histories = [
        Series(device, concatenated([day.tracks for day in own])) for device, own in days.items()
    ]
    _store_on_every_core(
        ledger,
        folder,
        [
            with_symptoms(series, gpu.inlet_c, contacts, brake)
            for series, gpu in zip(histories, gpus, strict=True)
        ],
    )
    store_runs(ledger.database, {device.id: _jobs(device, now_s) for device in devices})
    dusted_s = start_s + _DUSTED_DAY * DAY_S
    record_job(ledger, Request("dust", HOSTS[0], time_s=dusted_s, note="simulated"), now_s)
    return gpus


def _jobs(device: Device, now_s: float) -> list[Run]:
    """A week of Slurm jobs, each on all the GPUs of a host."""
    place, count = HOSTS.index(device.host or ""), 7 * DAY_S // _JOB_S
    return [
        Run(Workload(str(4100 + len(HOSTS) * number + place)), end_s - 0.95 * _JOB_S, end_s)
        for number in range(count)
        for end_s in [now_s - 120 - (count - 1 - number) * _JOB_S]
    ]


def _devices() -> Iterator[Device]:
    for step, host in enumerate(HOSTS, 1):
        place = {"rack": "A1", "height": str(10 * step), "loop": "L1", "loop_order": str(step)}
        for index in range(GPUS_PER_HOST):
            yield gpu_device(
                uuid=f"GPU-sim-{host}-{index}",
                host=host,
                index=index,
                name=_PLANT.name,
                limits=Limits(slowdown_c=SLOWDOWN_C, power_limit_w=700, max_clock_mhz=CLOCK_MHZ),
                labels=tuple(place.items()),
            )


def _faults(devices: list[Device]) -> Iterator[Fault]:
    bottom, top = ([d.id for d in devices if d.host == HOSTS[end]] for end in (0, -1))
    yield Fault("inlet", top, 0, size=9)
    yield Fault("paste", [DRYING_PASTE], _DRYING_DAY, per_day=0.03)
    yield Fault("fan", [FAILING_FAN], DAYS - 2, size=-0.6)
    yield Fault("link", [DEGRADING_LINK], 9, per_day=0.45)
    yield Fault("airflow", bottom, 0, size=0.3, end_day=_DUSTED_DAY)
    yield Fault("gone", bottom, _DUSTED_DAY - _DUSTING_DAYS, size=1, end_day=_DUSTED_DAY)
    # Quiet nights, placed so that the demo always starts in a busy afternoon.
    everyone = [device.id for device in devices]
    yield Fault("load", everyone, 0, size=0.6)
    for day in range(DAYS):
        yield Fault("load", everyone, day + 0.15, per_day=-5.0, end_day=day + 0.4)
        yield Fault("load", everyone, day + 0.4, size=-1.25, per_day=5.0, end_day=day + 0.65)


def _store_on_every_core(ledger: Ledger, folder: Path, histories: list[Series]) -> None:
    """A ledger takes one writer at a time, so each GPU gets its own, which is then copied in."""
    tasks = [(folder / series.device.id, series) for series in histories]
    workers = min(len(tasks), os.cpu_count() or 1)
    with multiprocessing.get_context("fork").Pool(workers, _leave_signals_to_parent) as pool:
        for own_folder in pool.imap_unordered(_store, tasks):
            with open_ledger(own_folder) as own:
                copy_ledger(own.database, ledger.database, lambda _: None)
            shutil.rmtree(own_folder)


def _leave_signals_to_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _store(task: tuple[Path, Series]) -> Path:
    folder, series = task
    lately = series.between(series.last_s - _LATELY_S, math.inf).tracks
    tracks = {name: series.tracks[name] for name in _STORED_WHOLE}
    tracks |= {name: t for name, t in lately.items() if channels.family(name) in _STORED_LATELY}
    if series.tracks[channels.THERMAL_THROTTLE].values.any():
        tracks |= {name: series.tracks[name] for name in _STORED_IF_SLOWED}
    days = range(day_of(series.first_s), day_of(series.last_s) + 1)
    observed = [observe(series.between(day * DAY_S, (day + 1) * DAY_S), day) for day in days]
    with open_ledger(folder) as ledger:
        ledger.add(Series(series.device, tracks))
        store_observations(ledger, series.device.id, observed)
    return folder


def _aged(last_day: Series, contacts: list[LostContact]) -> Aged:
    power_w, die_c = (last_day.tracks[name].values for name in (channels.POWER_W, channels.DIE))
    resistance = float(np.polyfit(power_w, die_c, 1)[0])
    last_hour = slice(-3600 // _INTERVAL_S, None)
    inlet_c = float(np.mean(die_c[last_hour] - resistance * power_w[last_hour]))
    links = {name: t.values for name, t in last_day.tracks.items() if "/" in name}
    above_die = above_die_k_per_w(last_day.device.id, np.array([last_day.last_s]), contacts)
    return Aged(
        last_day.device,
        inlet_c,
        resistance,
        {name: float(k_per_w[0]) for name, k_per_w in above_die.items()},
        float(last_day.tracks[channels.FAN_PCT].values[-1]),
        {name: float(counts[-1]) for name, counts in links.items()},
        {name: float(np.ptp(counts)) / DAY_S for name, counts in links.items()},
    )
