"""From the fleet's columns and its diagnosis to the little of them that placement needs."""

from collections.abc import Mapping, Sequence, Set

import numpy as np

from thermoledger.control.placement.heat import HeatColumns, Model, Roster, filled, model_terms
from thermoledger.control.placement.news import throttle_c
from thermoledger.control.placement.trend import Trends
from thermoledger.diagnosis.fleet import DeviceDiagnosis
from thermoledger.live.columns import FleetColumns
from thermoledger.model import channels
from thermoledger.model.devices import Device
from thermoledger.model.sensors import CHIP_SENSORS
from thermoledger.model.series import Floats

SENSORS = (*CHIP_SENSORS, channels.MEMORY, channels.VRM)
_NO_MODEL: Model = (), ()
_DIAGNOSED_TERMS = 7


class HeatTracker:
    """It remembers each GPU's trend, so it should see the columns about once a reading."""

    def __init__(self) -> None:
        self._trends = Trends()
        self._devices: Sequence[Device] = ()
        self._forgotten: Set[int] = frozenset()
        self._rows = np.empty(0, dtype=np.intp)  # of the GPUs, among the fleet's devices
        self._names = Roster.of(())
        self._top_mhz = np.empty(0)
        self._limits_c = np.empty((len(SENSORS), 0))
        self._diagnosis: Mapping[str, DeviceDiagnosis] | None = None
        self._diagnosed: list[DeviceDiagnosis | None] = []
        self._models: list[Model] = []
        self._terms = np.empty((0, _DIAGNOSED_TERMS))

    def follow(self, fleet: FleetColumns, diagnosis: Mapping[str, DeviceDiagnosis]) -> HeatColumns:
        """Take in the newest readings. The columns that it returns are the caller's own."""
        if fleet.devices is not self._devices or fleet.forgotten != self._forgotten:
            self._take_devices(fleet.devices, fleet.forgotten)
        if diagnosis is not self._diagnosis:
            self._take_diagnosis(diagnosis)
        rows, trends = self._rows, self._trends

        def present(channel: str) -> Floats:
            return fleet.present(channel)[rows]

        sensors_c = np.array([present(sensor) for sensor in SENSORS])
        main = np.isnan(sensors_c[: len(CHIP_SENSORS)]).argmin(axis=0), np.arange(len(rows))
        latest_c, seen_s = sensors_c[main], fleet.last_seen_s[rows]
        power_w = present(channels.POWER_W)
        trends.add(seen_s, latest_c, power_w, fleet.resolution_s[rows])
        headrooms_k = self._limits_c - sensors_c
        headrooms_k[main] = np.nan

        age_s = np.maximum(fleet.at_s - seen_s, 0.0).round(3)
        unread = np.isnan(latest_c)
        # One that reports other values but no temperature is unknown, not stale.
        silent = np.flatnonzero(unread)
        for values in fleet.now.values() if len(silent) else ():
            age_s[silent[~np.isnan(values[rows[silent]])]] = np.nan

        def if_read(values: Floats) -> Floats:
            return np.where(unread, np.nan, values)

        budget_used, fitted_inlet_c, stuck_slow = self._terms[:, :3].T
        return HeatColumns(
            names=self._names,
            age_s=age_s,
            temperature_c=latest_c,
            recent_c=if_read(trends.recent_c),
            rising_k_per_min=if_read(trends.rising_k_per_min),
            power_w=power_w,
            recent_power_w=if_read(trends.recent_power_w),
            peak_power_w=if_read(trends.peak_power_w),
            throttle_c=if_read(self._limits_c[main]),
            other_headroom_k=if_read(np.fmin.reduce(headrooms_k)),
            debt_minutes=fleet.debt_minutes[rows],
            budget_used=budget_used,
            inlet_c=filled(if_read(present(channels.INLET)), fitted_inlet_c),
            clock_share=present(channels.CLOCK_CAP_MHZ) / self._top_mhz,
            share=np.ones(len(rows)),
            throttling=if_read(present(channels.THERMAL_THROTTLE)) > 0,
            stuck_slow=stuck_slow > 0,
            models=self._models,
            model_terms=self._terms[:, 3:],
        )

    def _take_devices(self, devices: Sequence[Device], forgotten: Set[int]) -> None:
        rows = [row for row, d in enumerate(devices) if d.kind == "gpu" and row not in forgotten]
        gpus = [devices[row] for row in rows]
        self._devices, self._rows = devices, np.array(rows, dtype=np.intp)
        self._forgotten = frozenset(forgotten)
        earlier, self._names = self._names, Roster.of(gpus)
        self._trends.carry(self._names, earlier)
        self._top_mhz = np.array([gpu.limits.max_clock_mhz or None for gpu in gpus], dtype=float)
        kinds = {gpu.limits for gpu in gpus}  # a fleet has few
        limits_c = {kind: [throttle_c(sensor, kind) for sensor in SENSORS] for kind in kinds}
        table = np.array([limits_c[gpu.limits] for gpu in gpus], dtype=float)
        self._limits_c = table.reshape(-1, len(SENSORS)).T.copy()
        self._diagnosed = [None] * len(gpus)
        self._models = [_NO_MODEL] * len(gpus)
        self._terms = np.full((len(gpus), _DIAGNOSED_TERMS), np.nan)
        self._diagnosis = None

    def _take_diagnosis(self, diagnosis: Mapping[str, DeviceDiagnosis]) -> None:
        # Copies, because columns that were handed out earlier may still be in use.
        diagnosed = list(map(diagnosis.get, self._names.ids))
        models, terms = self._models.copy(), self._terms.copy()
        changed = [row for row, own in enumerate(diagnosed) if own is not self._diagnosed[row]]
        if changed:
            read = [_read(diagnosed[row]) for row in changed]
            terms[changed] = np.array([own for _, own in read], dtype=float)
            for row, (model, _) in zip(changed, read, strict=True):
                models[row] = model
        self._diagnosis, self._diagnosed = diagnosis, diagnosed
        self._models, self._terms = models, terms


def _read(diagnosis: DeviceDiagnosis | None) -> tuple[Model, tuple[float | None, ...]]:
    """Its model; and its budget used, fitted inlet, whether it is stuck, and the model's terms."""
    if diagnosis is None:
        return _NO_MODEL, (None,) * _DIAGNOSED_TERMS
    fitted, fatigue = diagnosis.model, diagnosis.fatigue
    model = (fitted.resistances_k_per_w, fitted.time_constants_s) if fitted else _NO_MODEL
    return model, (
        fatigue.share_used if fatigue else None,
        fitted.inlet_c if fitted else None,
        any(finding.kind in ("stuck_slow", "power_brake") for finding in diagnosis.findings),
        *model_terms(model),
    )
