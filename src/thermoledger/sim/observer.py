"""The ledger's side of a run: it sees the plant only through late, rounded, noisy readings."""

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
from thermoledger.history.summary import summarise
from thermoledger.history.thresholds import Thresholds
from thermoledger.live.columns import FleetColumns
from thermoledger.model import channels
from thermoledger.model.devices import Device, Limits
from thermoledger.model.series import Floats, Track
from thermoledger.model.topology import Position
from thermoledger.sim.plant import Plant

DELAY_S = 2
NOISE_K = 0.3
POWER_GAIN_ERROR = 0.05  # each power meter is off by up to this much
FIRST_DIAGNOSIS_S = 600
DIAGNOSIS_S = 1800
_PACKAGE = package_of(None, PACKAGES)
_CHANNELS = channels.DIE, channels.POWER_W, channels.THERMAL_THROTTLE


class Observer:
    def __init__(self, plant: Plant, interval_s: int, seed: int) -> None:
        gpus = plant.scenario.gpus
        self.die_c = np.full(len(gpus), np.nan)  # what the sensors show now, on the nodes
        self._plant = plant
        self._interval_s = interval_s
        self._random = np.random.default_rng([seed, 3])
        self._power_gains = 1 + self._random.uniform(-1, 1, len(gpus)) * POWER_GAIN_ERROR
        self._readings: list[Floats] = []  # each has a row for each channel
        self._delivered = 0
        self._threshold_c = Thresholds().of(channels.DIE)
        self._debt_minutes = np.array([gpu.debt_minutes for gpu in gpus])
        self._devices = [
            Device(gpu.id, limits=Limits(max_operating_c=gpu.hardware.throttle_c)) for gpu in gpus
        ]
        self._rows = {gpu.id: row for row, gpu in enumerate(gpus)}
        self._diagnosis = {gpu.id: DeviceDiagnosis(position=Position()) for gpu in gpus}
        self._tracker = HeatTracker()

    def tick(self, second: int) -> None:
        plant = self._plant
        noise_k = self._random.normal(0, NOISE_K, len(self.die_c))
        self.die_c = (plant.temperatures_c + noise_k).round()
        if second % self._interval_s == 0:
            power_w = (plant.mean_power_w * self._power_gains).round()
            self._readings.append(np.array([self.die_c, power_w, plant.throttled_s > 0]))
        if second > DELAY_S and (second - DELAY_S) % self._interval_s == 0:
            above = self._readings[self._delivered][0] > self._threshold_c
            self._debt_minutes = self._debt_minutes + above * (self._interval_s / 60)
            self._delivered += 1
        if second % DIAGNOSIS_S == FIRST_DIAGNOSIS_S:
            past = np.array(self._readings[: self._delivered])
            self._diagnosis = {
                device_id: self._diagnose(self._diagnosis[device_id], past[:, :, row])
                for device_id, row in self._rows.items()
            }

    def devices(self, now_s: float) -> HeatColumns:
        count, delivered = len(self._devices), self._delivered
        now = dict(zip(_CHANNELS, self._readings[delivered - 1], strict=True)) if delivered else {}
        columns = FleetColumns(
            at_s=now_s,
            devices=self._devices,
            rows=self._rows,
            last_seen_s=np.full(count, float(delivered * self._interval_s or np.nan)),
            resolution_s=np.full(count, float(self._interval_s)),
            debt_minutes=self._debt_minutes,
            now=now,
        )
        return self._tracker.follow(columns, self._diagnosis)

    def _diagnose(self, before: DeviceDiagnosis, past: Floats) -> DeviceDiagnosis:
        times_s = np.arange(1.0, len(past) + 1) * self._interval_s

        def track(column: int, first: int = 0) -> Track:
            return Track(times_s[first:], past[first:, column].copy(), self._interval_s)

        die = summarise({channels.DIE: track(0)})[channels.DIE]
        assert die.heat
        life = Usage(die.covered_s, die.heat.package_cycles.totals()[1])
        found = replace(before, fatigue=fatigue_of(_PACKAGE, life, life))
        first = max(0, len(past) - DIAGNOSIS_S // self._interval_s)
        if grid := make_grid(track(1, first), track(0, first)):
            with suppress(NotIdentifiable):  # the last good model stands, if there is one
                found.model = fit_model(grid).model
        return found
