"""What a run is judged by. Heat is counted by the shipped history code, on true temperatures."""

import math
from array import array
from dataclasses import dataclass

import numpy as np

from thermoledger.history.summary import summarise
from thermoledger.history.thresholds import Thresholds
from thermoledger.model import channels
from thermoledger.model.series import Floats, Track
from thermoledger.sim.engine import THROTTLED_STRETCH, Job
from thermoledger.sim.plant import TICK_S, Plant

Figures = dict[str, float | None]  # None where there is nothing to measure


@dataclass(frozen=True, slots=True)
class Outcome:
    figures: Figures
    devices: dict[str, Figures]
    die_c: dict[str, Floats]  # each GPU's true temperature, once a second


class Recorder:
    """Counts the requests that arrive, and the heat that builds, from `start_s` to `end_s`."""

    def __init__(self, plant: Plant, start_s: float, end_s: float) -> None:
        self._plant = plant
        self._start_s, self._end_s = start_s, end_s
        self._temperatures_c: list[Floats] = []
        self._throttled_s = np.zeros(len(plant.scenario.gpus))
        self._energy_j = np.zeros(len(plant.scenario.gpus))
        self._speeds = np.zeros(len(plant.engines))  # summed over the ticks
        self._requests = [0] * len(plant.engines)
        self._first_number = math.inf
        self._arrived_s = array("d")
        self._first_token_s = array("d")
        self._finished_s = array("d")
        self._throttled_steps = array("d")
        self._high = array("b")
        self._prompt_tokens = self._cached_tokens = self._cooldowns = 0

    def tick(self, now_s: float) -> None:
        plant = self._plant
        if self._start_s <= now_s <= self._end_s:
            self._temperatures_c.append(plant.temperatures_c)
        if self._start_s < now_s <= self._end_s:
            self._throttled_s += plant.throttled_s
            self._energy_j += plant.mean_power_w * TICK_S
            self._speeds += plant.speeds

    def cooldowns(self, started: int, now_s: float) -> None:
        if now_s >= self._start_s:
            self._cooldowns += started

    def offered(self, job: Job, high: bool, slot: int, now_s: float) -> None:
        if now_s >= self._start_s:
            self._first_number = min(self._first_number, job.number)
            self._requests[slot] += 1
            self._arrived_s.append(now_s)
            self._first_token_s.append(math.inf)
            self._finished_s.append(math.inf)
            self._throttled_steps.append(0.0)
            self._high.append(high)

    def first_token(self, job: Job, now_s: float) -> None:
        if job.number >= self._first_number:
            self._first_token_s[int(job.number - self._first_number)] = now_s
            self._prompt_tokens += job.prompt_tokens
            self._cached_tokens += job.cached_tokens

    def finished(self, job: Job, now_s: float) -> None:
        if job.number >= self._first_number:
            row = int(job.number - self._first_number)
            self._finished_s[row] = now_s
            self._throttled_steps[row] = job.throttled_steps

    def outcome(self, stopped_s: float) -> Outcome:
        gpus = self._plant.scenario.gpus
        temperatures_c = np.array(self._temperatures_c).T
        devices = [self._device_figures(*each) for each in enumerate(temperatures_c)]

        def column(name: str) -> Floats:
            return np.array([device[name] for device in devices])

        figures: Figures = {
            "throttle_s": float(column("throttle_s").sum()),
            "worst_minutes_above": float(column("minutes_above").max()),
            "worst_wear_hours": float(column("wear_hours").max()),
            "mean_wear_hours": float(column("wear_hours").mean()),
            "mean_reference_cycles": float(column("reference_cycles").mean()),
            "mean_package_reference_cycles": float(column("package_reference_cycles").mean()),
            "peak_c": float(column("peak_c").max()),
            "energy_kwh": float(column("energy_kwh").sum()),
            "lowest_speed": float(column("speed").min()),
            **self._request_figures(stopped_s),
            "cooldowns": self._cooldowns,
        }
        ids = [gpu.id for gpu in gpus]
        die_c = dict(zip(ids, temperatures_c, strict=True))
        return Outcome(figures, dict(zip(ids, devices, strict=True)), die_c)

    def _device_figures(self, slot: int, die_c: Floats) -> Figures:
        # The history's levels are a tenth of a kelvin apart.
        die_c = die_c.round(1)
        track = Track(np.arange(len(die_c), dtype=np.float64) * TICK_S, die_c, TICK_S)
        summary = summarise({channels.DIE: track})[channels.DIE]
        assert summary.heat
        backend = slot // self._plant.scenario.gpus_per_backend
        return {
            "requests": self._requests[backend],
            "mean_c": summary.mean,
            "peak_c": summary.high,
            "minutes_above": summary.heat.levels.seconds_above(Thresholds().of(channels.DIE)) / 60,
            "wear_hours": summary.heat.wear_s / 3600,
            "reference_cycles": summary.heat.cycles.totals()[1],
            "package_reference_cycles": summary.heat.package_cycles.totals()[1],
            "throttle_s": float(self._throttled_s[slot]),
            "energy_kwh": float(self._energy_j[slot]) / 3.6e6,
            "speed": self._speed(backend),
        }

    def _speed(self, backend: int) -> float:
        """What its clock caps and its throttling left of its full speed, on average."""
        size, span_s = self._plant.scenario.gpus_per_backend, self._end_s - self._start_s
        throttled = self._throttled_s[backend * size : (backend + 1) * size].sum() / span_s
        capped = self._speeds[backend] * TICK_S / span_s
        return float(capped * (1 - throttled * (1 - 1 / THROTTLED_STRETCH)))

    def _request_figures(self, stopped_s: float) -> Figures:
        arrived_s, finished_s = np.array(self._arrived_s), np.array(self._finished_s)
        # A request that never finished counts with the time it had waited, which is a floor.
        latency_s = np.minimum(finished_s, stopped_s) - arrived_s
        first_token_s = np.minimum(np.array(self._first_token_s), stopped_s) - arrived_s
        high, steps = np.array(self._high, dtype=bool), np.array(self._throttled_steps)
        figures: Figures = {
            "ttft_p99_s": _percentile(first_token_s, 99),
            "latency_p50_s": _percentile(latency_s, 50),
            "latency_p99_s": _percentile(latency_s, 99),
            "offered": len(arrived_s),
            "completed": int(np.isfinite(finished_s).sum()),
            "cache_hit_share": self._cached_tokens / max(1, self._prompt_tokens),
        }
        if high.any():
            for name, rows in (("high", high), ("normal", ~high)):
                figures[f"{name}_latency_p99_s"] = _percentile(latency_s[rows], 99)
                figures[f"{name}_throttled_steps"] = (
                    max(0.0, float(steps[rows].mean())) if rows.any() else None
                )
        return figures


def _percentile(values: Floats, percent: float) -> float | None:
    return float(np.percentile(values, percent)) if len(values) else None
