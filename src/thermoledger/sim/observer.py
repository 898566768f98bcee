"""The ledger's side of a run: it sees the plant only through late, rounded, noisy readings."""

from array import array
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from thermoledger.control.figures import DeviceFigures, Present
from thermoledger.control.placement.heat import DeviceHeat
from thermoledger.diagnosis.fleet import DeviceDiagnosis
from thermoledger.diagnosis.thermal.fit import NotIdentifiable, fit_model
from thermoledger.diagnosis.thermal.grid import make_grid
from thermoledger.diagnosis.upkeep.fatigue import Usage, fatigue_of
from thermoledger.diagnosis.upkeep.packages import PACKAGES, package_of
from thermoledger.history.figures import PeriodFigures
from thermoledger.history.summary import Summary, extend
from thermoledger.history.thresholds import Thresholds
from thermoledger.ledger.queries.placement_input import HeatReader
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
        self._delivered = self._summarised = 0
        self._summary: Summary = {}
        self._reader = HeatReader()
        self._present, self._diagnosis = Present(), DeviceDiagnosis(position=Position())
        self._figures = DeviceFigures(  # what a server would hand to placement
            Device(gpu.id, limits=Limits(max_operating_c=gpu.hardware.throttle_c)),
            PeriodFigures(resolution_s=interval_s, debt_minutes=gpu.debt_minutes),
            self._present,
            diagnosis=self._diagnosis,
        )
        self._heat = self._reader.read(self._figures)

    def deliver(self) -> None:
        row = self._delivered
        self._delivered += 1
        self._present.last_seen_s = self._delivered * self._interval_s
        self._present.now = {
            channels.DIE: self.die_c[row],
            channels.POWER_W: self.power_w[row],
            channels.THERMAL_THROTTLE: self.throttling[row],
        }
        self._heat = self._reader.read(self._figures)

    def summarise(self) -> None:
        if self._summarised == self._delivered:
            return
        new = {channels.DIE: self._track(self.die_c, self._summarised)}
        self._summary, self._summarised = extend(self._summary, new), self._delivered
        if heat := self._summary[channels.DIE].heat:
            above_s = heat.levels.seconds_above(Thresholds().of(channels.DIE))
            life = Usage(self._summary[channels.DIE].covered_s, heat.package_cycles.totals()[1])
            self._figures.period.debt_minutes = self.gpu.debt_minutes + above_s / 60
            self._diagnosis.fatigue = fatigue_of(_PACKAGE, life, life)

    def fit(self) -> None:
        first = max(0, self._delivered - FIT_S // self._interval_s)
        if grid := make_grid(self._track(self.power_w, first), self._track(self.die_c, first)):
            with suppress(NotIdentifiable):  # the last good model stands, if there is one
                self._diagnosis.model = fit_model(grid).model

    def heat(self, now_s: float) -> DeviceHeat:
        seen_s = self._present.last_seen_s
        return replace(self._heat, age_s=None if seen_s is None else now_s - seen_s)

    def _track(self, values: "array[float]", first: int) -> Track:
        times_s = np.arange(first + 1.0, self._delivered + 1) * self._interval_s
        return Track(times_s, np.array(values[first : self._delivered]), self._interval_s)


class Observer:
    def __init__(self, plant: Plant, interval_s: int, seed: int) -> None:
        self._plant = plant
        self._interval_s = interval_s
        self._random = np.random.default_rng([seed, 3])
        self._records = [
            _Record(gpu, interval_s, 1 + self._random.uniform(-1, 1) * POWER_GAIN_ERROR)
            for gpu in plant.scenario.gpus
        ]

    def tick(self, second: int) -> None:
        if second % self._interval_s == 0:
            self._read_sensors()
        arrives = second > DELAY_S and (second - DELAY_S) % self._interval_s == 0
        for record in self._records:
            if arrives:
                record.deliver()
            if second % SUMMARISE_S == 0:
                record.summarise()
            if second % FIT_S == FIRST_FIT_S:
                record.fit()

    def devices(self, now_s: float) -> dict[str, DeviceHeat]:
        return {record.gpu.id: record.heat(now_s) for record in self._records}

    def _read_sensors(self) -> None:
        plant = self._plant
        noises_k = self._random.normal(0, NOISE_K, len(self._records)).tolist()
        sensors = zip(self._records, plant.engines, plant.mean_power_w, noises_k, strict=True)
        for record, engine, power_w, noise_k in sensors:
            record.die_c.append(round(engine.die.temperature_c + noise_k))
            record.power_w.append(round(power_w * record.power_gain))
            record.throttling.append(engine.throttled)
