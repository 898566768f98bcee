"""The ledger's side of a run: it sees the plant only through late, rounded, noisy readings."""

from array import array
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from thermoledger.control.placement.heat import HeatColumns
from thermoledger.control.placement.tracker import HeatTracker
from thermoledger.diagnosis.fleet import DeviceDiagnosis
from thermoledger.diagnosis.thermal.fit import NotIdentifiable, fit_model
from thermoledger.diagnosis.thermal.grid import make_grid
from thermoledger.diagnosis.upkeep.fatigue import Usage, fatigue_of
from thermoledger.diagnosis.upkeep.packages import PACKAGES, package_of
from thermoledger.history.summary import Summary, extend
from thermoledger.history.thresholds import Thresholds
from thermoledger.live.columns import FleetColumns
from thermoledger.model import channels
from thermoledger.model.devices import Device, Limits
from thermoledger.model.series import Track
from thermoledger.model.topology import Position
from thermoledger.sim.plant import Plant
from thermoledger.sim.scenarios import Gpu

DELAY_S = 2
NOISE_K = 0.3
POWER_GAIN_ERROR = 0.05  # each power meter is off by up to this much
SUMMARISE_S = 60
FIRST_FIT_S = 600
FIT_S = 1800
_PACKAGE = package_of(None, PACKAGES)


class _Record:
    """What is known of one GPU. Of its readings, only the first `delivered` have arrived."""

    def __init__(self, gpu: Gpu, interval_s: int, power_gain: float) -> None:
        self.gpu = gpu
        self.power_gain = power_gain
        self.die_c = array("d")
        self.power_w = array("d")
        self.throttling = array("b")
        self._interval_s = interval_s
        self.delivered = self._summarised = 0
        self._summary: Summary = {}
        self.debt_minutes = gpu.debt_minutes
        self.diagnosis = DeviceDiagnosis(position=Position())

    def summarise(self) -> None:
        if self._summarised == self.delivered:
            return
        new = {channels.DIE: self._track(self.die_c, self._summarised)}
        self._summary, self._summarised = extend(self._summary, new), self.delivered
        if heat := self._summary[channels.DIE].heat:
            above_s = heat.levels.seconds_above(Thresholds().of(channels.DIE))
            life = Usage(self._summary[channels.DIE].covered_s, heat.package_cycles.totals()[1])
            fatigue = fatigue_of(_PACKAGE, life, life)
            self.debt_minutes = self.gpu.debt_minutes + above_s / 60
            self.diagnosis = replace(self.diagnosis, fatigue=fatigue)

    def fit(self) -> None:
        first = max(0, self.delivered - FIT_S // self._interval_s)
        if grid := make_grid(self._track(self.power_w, first), self._track(self.die_c, first)):
            with suppress(NotIdentifiable):  # the last good model stands, if there is one
                self.diagnosis = replace(self.diagnosis, model=fit_model(grid).model)

    def _track(self, values: "array[float]", first: int) -> Track:
        times_s = np.arange(first + 1.0, self.delivered + 1) * self._interval_s
        return Track(times_s, np.array(values[first : self.delivered]), self._interval_s)


class Observer:
    def __init__(self, plant: Plant, interval_s: int, seed: int) -> None:
        self._plant = plant
        self._interval_s = interval_s
        self._random = np.random.default_rng([seed, 3])
        self._records = [
            _Record(gpu, interval_s, 1 + self._random.uniform(-1, 1) * POWER_GAIN_ERROR)
            for gpu in plant.scenario.gpus
        ]
        self._devices = [
            Device(gpu.id, limits=Limits(max_operating_c=gpu.hardware.throttle_c))
            for gpu in plant.scenario.gpus
        ]
        self._rows = {device.id: row for row, device in enumerate(self._devices)}
        self._diagnosis: dict[str, DeviceDiagnosis] = {}
        self._tracker = HeatTracker()

    def tick(self, second: int) -> None:
        if second % self._interval_s == 0:
            self._read_sensors()
        arrives = second > DELAY_S and (second - DELAY_S) % self._interval_s == 0
        for record in self._records:
            if arrives:
                record.delivered += 1
            if second % SUMMARISE_S == 0:
                record.summarise()
            if second % FIT_S == FIRST_FIT_S:
                record.fit()
        if second % SUMMARISE_S == 0:
            self._diagnosis = {record.gpu.id: record.diagnosis for record in self._records}

    def devices(self, now_s: float) -> HeatColumns:
        records, delivered = self._records, self._records[0].delivered
        now = {}
        if delivered:
            row = delivered - 1
            latest = np.array([(r.die_c[row], r.power_w[row], r.throttling[row]) for r in records])
            names = channels.DIE, channels.POWER_W, channels.THERMAL_THROTTLE
            now = dict(zip(names, latest.T, strict=True))
        columns = FleetColumns(
            at_s=now_s,
            devices=self._devices,
            rows=self._rows,
            last_seen_s=np.full(len(records), float(delivered * self._interval_s or np.nan)),
            resolution_s=np.full(len(records), float(self._interval_s)),
            debt_minutes=np.array([record.debt_minutes for record in records]),
            now=now,
        )
        return self._tracker.follow(columns, self._diagnosis)

    def _read_sensors(self) -> None:
        plant = self._plant
        noises_k = self._random.normal(0, NOISE_K, len(self._records)).tolist()
        sensors = zip(self._records, plant.engines, plant.mean_power_w, noises_k, strict=True)
        for record, engine, power_w, noise_k in sensors:
            record.die_c.append(round(engine.die.temperature_c + noise_k))
            record.power_w.append(round(power_w * record.power_gain))
            record.throttling.append(engine.throttled)
