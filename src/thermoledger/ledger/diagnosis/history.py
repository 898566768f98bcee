"""One device's diagnosis over time: its fits, its links, its maintenance and its slot."""

import math

import msgspec
import numpy as np

from thermoledger.diagnosis.drift.trend import trend_of
from thermoledger.diagnosis.findings import brief
from thermoledger.diagnosis.links.fabric import LinkHistory, link_histories
from thermoledger.diagnosis.peers.positions import Stay, stays_of
from thermoledger.ledger.diagnosis.days import stored_observations
from thermoledger.ledger.ledger import Ledger
from thermoledger.ledger.recording.slots import Slot, slots
from thermoledger.ledger.records.maintenance import JOBS_LISTED, Done, done_jobs, with_gains
from thermoledger.model.devices import Device


class FittedDay(msgspec.Struct, frozen=True):
    time_s: float
    resistance_k_per_w: float
    inlet_c: float
    resistance_change: float | None  # against its first days, at matched power


class Past(msgspec.Struct, frozen=True):
    days: list[FittedDay]
    links: list[LinkHistory]
    maintenance: list[Done]
    stays: list[Stay]  # where it has sat
    occupants: list[Stay]  # who has sat where it sits now


def past_of(ledger: Ledger, device: Device, at_s: float = math.inf) -> Past:
    observations = [o for o in stored_observations(ledger, device.id) if o.first_s <= at_s]
    changes: dict[int, float] = {}
    if trend := trend_of(observations):
        known = np.isfinite(trend.gain)
        shares = map(brief, np.expm1(trend.gain[known]))
        changes = dict(zip(trend.days[known].tolist(), shares, strict=True))
    jobs = [job for job in done_jobs(ledger, at_s) if device.id in job.device_ids]
    return Past(
        days=[
            FittedDay(o.first_s, o.model.resistance_k_per_w, o.model.inlet_c, changes.get(o.day))
            for o in observations
            if o.model
        ],
        links=link_histories(observations),
        maintenance=with_gains(ledger, jobs[-JOBS_LISTED:], device.id),
        stays=stays_of(device.id, observations),
        occupants=[stay for stay in _occupants(ledger, device) if stay.first_s <= at_s],
    )


def _occupants(ledger: Ledger, device: Device) -> list[Stay]:
    here = Slot(device.host or "", device.index)
    with ledger.database.reading() as connection:
        ids = {found.key for found in slots(connection) if found.body == here}
    stays = [
        stay
        for key in ids | {device.id}
        for stay in stays_of(key, stored_observations(ledger, key))
        if (stay.host, stay.index) == (device.host, device.index)
    ]
    return sorted(stays, key=lambda stay: stay.first_s)
