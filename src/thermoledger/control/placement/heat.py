"""What the ledger tells placement about GPUs: one record each, or columns for a whole fleet."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from thermoledger.model.series import Floats

Flags = NDArray[np.bool_]
Rows = NDArray[np.intp]


class DeviceHeat(msgspec.Struct, kw_only=True, gc=False):
    """One entry of `GET /api/v1/placement`. Only `id` is needed; None is unknown."""

    id: str
    host: str | None = None
    index: int | None = None
    code: str = ""
    reason: str = ""
    weight: float = 1.0  # the traffic that it should get, where a cool device gets 1
    age_s: float | None = None  # of `temperature_c`
    temperature_c: float | None = None  # the die's latest, or the board's where there is no die
    recent_c: float | None = None  # its mean over half a minute, or over ten readings
    rising_k_per_min: float | None = None
    power_w: float | None = None
    recent_power_w: float | None = None
    peak_power_w: float | None = None  # what it draws in a burst
    throttle_c: float | None = None
    other_headroom_k: float | None = None  # the least among its other sensors, such as memory
    throttling: bool = False
    stuck_slow: bool = False  # cool only because it is not working properly
    debt_minutes: float | None = None
    budget_used: float | None = None  # of its package's cycle budget; 1 is all of it
    inlet_c: float | None = None  # its position: measured, or else the fitted model's intercept
    resistances_k_per_w: tuple[float, ...] = ()  # the fitted model's poles
    time_constants_s: tuple[float, ...] = ()
    share: float = 1.0  # of its usual load that a cooldown allows; 0 is no new requests
    clock_share: float | None = None  # of its full clock, where its guard says that it is capped


class Ranking(msgspec.Struct):
    """The answer of `GET /api/v1/placement`, best first."""

    ranking: list[DeviceHeat]


@dataclass(frozen=True, slots=True)
class Roster:
    """Which GPU each row is."""

    ids: Sequence[str]
    hosts: Sequence[str | None]
    indexes: Sequence[int | None]
    rows: Mapping[str, int]  # by id
    id_order: Rows  # each row's place when sorted by id

    @classmethod
    def of(cls, devices: Sequence[Any]) -> "Roster":
        """From anything that has an `id`, a `host` and an `index`."""
        ids = [each.id for each in devices]
        return cls(
            ids,
            [each.host for each in devices],
            [each.index for each in devices],
            {device_id: row for row, device_id in enumerate(ids)},
            np.argsort(sorted(range(len(ids)), key=ids.__getitem__)),
        )

    def carry(self, values: Floats, earlier: "Roster") -> Floats:
        """Values whose last axis follows an earlier roster, for this one. A new GPU has NaN."""
        padded = np.concatenate([values, np.full((*values.shape[:-1], 1), np.nan)], axis=-1)
        rows = np.array([earlier.rows.get(each, -1) for each in self.ids], dtype=np.intp)
        return padded.take(rows, axis=-1)


# A fitted model's resistances and time constants, fastest pole first. Empty if there is none.
Model = tuple[tuple[float, ...], tuple[float, ...]]


def model_terms(model: Model) -> tuple[float, float, float, float]:
    """The whole resistance, its fast part, and the fast and slow time constants."""
    resistances, taus_s = model
    if resistances and taus_s and taus_s[0] > 0 and taus_s[-1] > 0:
        return sum(resistances), resistances[0], taus_s[0], taus_s[-1]
    return math.nan, math.nan, math.nan, math.nan


@dataclass(slots=True, kw_only=True)
class HeatColumns:
    """The fields of `DeviceHeat`, with a row for each GPU. NaN is unknown."""

    names: Roster
    age_s: Floats
    temperature_c: Floats
    recent_c: Floats
    rising_k_per_min: Floats
    power_w: Floats
    recent_power_w: Floats
    peak_power_w: Floats
    throttle_c: Floats
    other_headroom_k: Floats
    debt_minutes: Floats
    budget_used: Floats
    inlet_c: Floats
    share: Floats
    clock_share: Floats
    throttling: Flags
    stuck_slow: Flags
    models: Sequence[Model]
    model_terms: Floats  # a row of `model_terms` for each

    @classmethod
    def of(cls, devices: Sequence[DeviceHeat]) -> "HeatColumns":
        numbers = np.array(list(map(attrgetter(*_NUMBERS), devices)), dtype=float)
        models = [(each.resistances_k_per_w, each.time_constants_s) for each in devices]
        return cls(
            names=Roster.of(devices),
            throttling=np.array([each.throttling for each in devices], dtype=bool),
            stuck_slow=np.array([each.stuck_slow for each in devices], dtype=bool),
            models=models,
            model_terms=np.array(list(map(model_terms, models))).reshape(-1, 4),
            **dict(zip(_NUMBERS, numbers.reshape(-1, len(_NUMBERS)).T, strict=True)),
        )

    def __len__(self) -> int:
        return len(self.share)

    def entries(self, rows: Rows | None = None) -> list[DeviceHeat]:
        """Records of these rows, or of all. The ranking adds `code`, `reason` and `weight`."""
        rows = np.arange(len(self)) if rows is None else rows
        names, models = self.names, self.models
        ids, hosts, indexes = names.ids, names.hosts, names.indexes
        numbers = np.array([getattr(self, name)[rows] for name in _NUMBERS])
        values = numbers.astype(object)
        values[np.isnan(numbers)] = None
        flags = self.throttling[rows].tolist(), self.stuck_slow[rows].tolist()
        return [
            DeviceHeat(
                id=ids[row],
                host=hosts[row],
                index=indexes[row],
                age_s=own[0],
                temperature_c=own[1],
                recent_c=own[2],
                rising_k_per_min=own[3],
                recent_power_w=own[4],
                peak_power_w=own[5],
                throttle_c=own[6],
                other_headroom_k=own[7],
                debt_minutes=own[8],
                budget_used=own[9],
                inlet_c=own[10],
                share=own[11],
                clock_share=own[12],
                power_w=own[13],
                throttling=throttling,
                stuck_slow=stuck_slow,
                resistances_k_per_w=models[row][0],
                time_constants_s=models[row][1],
            )
            for row, own, throttling, stuck_slow in zip(
                rows.tolist(), zip(*values.tolist(), strict=True), *flags, strict=True
            )
        ]


def number(column: Floats, row: int | None) -> float | None:
    """One value, or None if it or its row is unknown."""
    return None if row is None or math.isnan(column[row]) else float(column[row])


def filled(values: Floats, fallback: Floats | float) -> Floats:
    return np.where(np.isnan(values), fallback, values)


_NUMBERS = (
    "age_s",
    "temperature_c",
    "recent_c",
    "rising_k_per_min",
    "recent_power_w",
    "peak_power_w",
    "throttle_c",
    "other_headroom_k",
    "debt_minutes",
    "budget_used",
    "inlet_c",
    "share",
    "clock_share",
    "power_w",
)
