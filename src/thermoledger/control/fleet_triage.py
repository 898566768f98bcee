"""A live fleet's levels and order, from the head's columns. The rules are in `triage.py`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from thermoledger.control import triage
from thermoledger.control.triage import Level, Signs
from thermoledger.diagnosis.fleet import DeviceDiagnosis
from thermoledger.history.thresholds import Thresholds
from thermoledger.live.columns import FleetColumns
from thermoledger.live.figures import FigureColumns, PeriodColumns
from thermoledger.live.table import Array, Rows, grown
from thermoledger.model import channels
from thermoledger.model.devices import Device
from thermoledger.model.sensors import LOST_HOT_WITHIN_K, MAIN_SENSORS, limit_c
from thermoledger.model.words import name_ranks


class Described:
    """The columns that change only with the list of devices or with their diagnosis."""

    def __init__(self, devices: Sequence[Device], diagnosis: Mapping[str, DeviceDiagnosis]) -> None:
        self.devices, self.diagnosis = devices, diagnosis
        self.diagnoses = found = [diagnosis.get(device.id) for device in devices]
        self.is_gpu = np.array([device.kind == "gpu" for device in devices], np.bool_)
        self.is_diagnosed = np.array([each is not None for each in found], np.bool_)
        self.has_left = np.array([bool(each and each.retired) for each in found], np.bool_)
        ranks = [triage.pressing_rank(each.findings if each else ()) for each in found]
        self.pressing = np.array(ranks, np.intp)
        self.name_ranks = np.array(name_ranks(devices), np.intp)
        sensors, distinct = channels.TEMPERATURES, {device.limits for device in devices}
        by_limits = {limits: [limit_c(name, limits) for name in sensors] for limits in distinct}
        table_c = np.array([by_limits[device.limits] for device in devices])
        self.limits_c = dict(zip(sensors, table_c.reshape(-1, len(sensors)).T, strict=True))


@dataclass(frozen=True, slots=True)
class Moment:
    """What the head knows of every device at one time."""

    fleet: FleetColumns
    figures: FigureColumns  # new devices may have no row in them yet
    last_c: Mapping[str, Array]  # each temperature's last value, however old
    source_lost: Array
    is_new: Array  # the ledger did not have it when this process started


@dataclass(frozen=True)
class FleetTriage:
    """Each column has a row for every device of `columns`."""

    columns: FleetColumns
    described: Described
    signs: Signs
    now_c: Array  # of the main sensor; NaN for a silent device
    source_lost: Array
    shows_lifetime: Array  # its window is empty, so its signs are of all its history

    @cached_property
    def exists(self) -> Array:
        """False for a device that the ledger has forgotten."""
        return ~np.isin(np.arange(len(self.now_c)), list(self.columns.forgotten))

    @cached_property
    def levels(self) -> Rows:
        """As places in `triage.LEVELS`."""
        return triage.level_ranks(self.signs)

    @cached_property
    def listed(self) -> Array:
        return self.exists & triage.are_listed(self.signs, self.described.is_gpu & self.exists)

    @cached_property
    def worst_first(self) -> Rows:
        rows = triage.worst_rows(self.signs, self.described.name_ranks)
        return rows[self.exists[rows]]

    def at_level(self, level: Level) -> Array:
        """Which devices are listed and have this level."""
        found: Array = self.listed & (self.levels == triage.LEVELS.index(level))
        return found

    def ids(self, rows: Rows) -> list[str]:
        return [self.columns.devices[row].id for row in rows.tolist()]


def fleet_triage(described: Described, moment: Moment, thresholds: Thresholds) -> FleetTriage:
    fleet, count = moment.fleet, len(moment.fleet.devices)
    now_c = {name: fleet.present(name) for name in channels.TEMPERATURES}
    main_c, past_limit_k = _of_main(now_c), _past_limit_k(now_c, described)
    window, life = _Period(moment.figures.window, count), _Period(moment.figures.lifetime, count)
    # Until its first step, a device that is new to the ledger shows its latest reading.
    is_lone = moment.is_new & ~life.has_sensors

    def shown(name: str, of_lone: Array | float) -> Array:
        return np.where(is_lone, of_lone, np.where(window.has_sensors, window[name], life[name]))

    ran_hot = (window["debt_minutes"] > 0) | ((window["thermal_throttle_s"] > 0) & ~is_lone)
    for name in window.sensor_names:
        ran_hot |= window.of_sensor(name, "peak_c") > window.of_sensor(name, "threshold_c")
    for name, values_c in now_c.items():
        usual_c = np.where(is_lone, thresholds.of(name), channels.DEFAULT_THRESHOLDS_C[name])
        own_c = window.of_sensor(name, "threshold_c")
        ran_hot |= values_c > np.where(np.isnan(own_c), usual_c, own_c)
    retired = described.has_left & np.isnan([main_c, *fleet.now.values()]).all(axis=0)
    was_hot = _past_limit_k(moment.last_c, described) >= -LOST_HOT_WITHIN_K
    is_read = ~np.isnan(grown(moment.figures.figures_at_s, count, np.nan)[:count])
    signs = Signs(
        is_live=np.ones(count, np.bool_),
        past_limit_k=past_limit_k,
        throttling=fleet.present(channels.THERMAL_THROTTLE) > 0,
        lost_hot=np.isnan(main_c) & was_hot & ~retired & (window.has_sensors | moment.source_lost),
        pressing=described.pressing,
        assessed=is_read & (described.is_diagnosed | ~described.is_gpu),
        retired=retired,
        ran_hot=ran_hot,
        throttled_s=shown("thermal_throttle_s", np.nan),
        debt_minutes=shown("debt_minutes", np.nan),
        wear_hours=shown("wear_hours", np.nan),
        covered_s=np.nan_to_num(shown("covered_s", 0.0)),
        peak_c=shown("peak_c", main_c),
    )
    shows_lifetime = life.has_sensors & ~window.has_sensors
    return FleetTriage(fleet, described, signs, main_c, moment.source_lost, shows_lifetime)


class _Period:
    """A period's figures, with a row for every device."""

    def __init__(self, columns: PeriodColumns, count: int) -> None:
        self._columns, self._count = columns, count
        self.sensor_names = columns.sensors.keys()
        self.has_sensors = np.zeros(count, np.bool_)
        for sensor in columns.sensors.values():
            self.has_sensors[sensor.devices] = True

    def __getitem__(self, figure: str) -> Array:
        """A figure of the device, or else of its main sensor."""
        if figure in self._columns.figures:
            return grown(self._columns.figures[figure], self._count, np.nan)[: self._count]
        column = np.full(self._count, np.nan)
        for name in reversed(MAIN_SENSORS):
            if sensor := self._columns.sensors.get(name):
                column[sensor.devices] = sensor.figures[figure]
        return column

    def of_sensor(self, name: str, figure: str) -> Array:
        column = np.full(self._count, np.nan)
        if sensor := self._columns.sensors.get(name):
            column[sensor.devices] = sensor.figures[figure]
        return column


def _of_main(values_c: Mapping[str, Array]) -> Array:
    main_c = values_c[MAIN_SENSORS[0]]
    for name in MAIN_SENSORS[1:]:
        main_c = np.where(np.isnan(main_c), values_c[name], main_c)
    return main_c


def _past_limit_k(values_c: Mapping[str, Array], described: Described) -> Array:
    past_k: Array = np.fmax.reduce([values_c[name] - c for name, c in described.limits_c.items()])
    return past_k
