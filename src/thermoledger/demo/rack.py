"""The simulator's plant, run against the wall clock, and the sensors that read it."""

import asyncio
import itertools
import time
from collections.abc import Sequence

import numpy as np

from thermoledger.demo.past import Aged
from thermoledger.demo.symptoms import CLOCK_MHZ, SLOWDOWN_C
from thermoledger.model import channels
from thermoledger.model.readings import Reading
from thermoledger.model.workloads import Workload
from thermoledger.sim.engine import Hardware, Job
from thermoledger.sim.plant import Plant
from thermoledger.sim.scenarios import Gpu, Scenario
from thermoledger.sources.base import SourceError

_STEP_S = 0.05
_HEATSINK_K_PER_W = 0.023
_TIME_CONSTANTS_S = (0.5, 22.0)
_BUSY_W = 480.0
_HARDWARE = Hardware(throttle_c=SLOWDOWN_C)
_CAPPED_CLOCK = 0.65


class Progress:
    """What a running request can wait for."""

    def __init__(self) -> None:
        self.first_token, self.finished = asyncio.Event(), asyncio.Event()


class Rack:
    """Another thread may only read `values` and call `cap_clock`."""

    def __init__(self, gpus: Sequence[Aged]) -> None:
        self.gpus = gpus
        self.scenario = Scenario(tuple(map(_plant_gpu, gpus)))
        self._plant = Plant(self.scenario, self._on_first_token, self._on_finish, self._on_tick)
        self._clocks = np.ones(len(gpus))
        self._caps = np.ones(len(gpus))
        self._started_s = time.monotonic()
        self._numbers = itertools.count()
        self._running: dict[int, Progress] = {}
        self._random = np.random.default_rng(0)
        self._link_errors = [dict(gpu.link_errors) for gpu in gpus]
        self._plant.settle(_BUSY_W)
        self._on_tick(0.0)

    async def run(self) -> None:
        while True:
            self._advance()
            await asyncio.sleep(_STEP_S)

    def submit(self, slot: int, prompt_tokens: int, output_tokens: int) -> Progress:
        job, now_s = Job(next(self._numbers), prompt_tokens, output_tokens), self._advance()
        self._running[job.number] = progress = Progress()
        self._plant.submit(slot, job, now_s)
        return progress

    def cap_power(self, host: str, capped: bool) -> None:
        own = np.array([gpu.device.host == host for gpu in self.gpus])
        self._clocks[own] = _CAPPED_CLOCK if capped else 1.0

    def slot_of(self, device_id: str) -> int:
        return [gpu.device.id for gpu in self.gpus].index(device_id)

    def cap_clock(self, device_id: str, mhz: int | None) -> None:
        self._caps[self.slot_of(device_id)] = (mhz or CLOCK_MHZ) / CLOCK_MHZ

    def _advance(self) -> float:
        now_s = time.monotonic() - self._started_s
        self._plant.advance(now_s)
        return now_s

    def _on_first_token(self, job: Job, _: float) -> None:
        self._running[job.number].first_token.set()

    def _on_finish(self, job: Job, _: float) -> None:
        self._running.pop(job.number).finished.set()

    def _on_tick(self, _: float) -> None:
        self._plant.set_clocks(np.minimum(self._clocks, self._caps))
        self.values = [self._values_of(slot) for slot in range(len(self.gpus))]

    def _values_of(self, slot: int) -> dict[str, float]:
        plant = self._plant
        die_c, power_w = float(plant.temperatures_c[slot]), float(plant.mean_power_w[slot])
        errors = self._link_errors[slot]
        for link, per_s in self.gpus[slot].link_errors_per_s.items():
            errors[link] += self._random.poisson(per_s)
        above_die = self.gpus[slot].above_die_k_per_w
        parts_c = {name: float(round(die_c + k * power_w)) for name, k in above_die.items()}
        clock_mhz = float(round(CLOCK_MHZ * plant.clocks[slot]))
        cap = {channels.CLOCK_CAP_MHZ: clock_mhz} if clock_mhz < CLOCK_MHZ else {}
        return (
            errors
            | parts_c
            | cap
            | {
                channels.DIE: float(round(die_c)),
                channels.SM_CLOCK_MHZ: clock_mhz,
                channels.FAN_PCT: self.gpus[slot].fan_pct,
                channels.POWER_BRAKE: 0.0,
                channels.POWER_W: round(power_w, 1),
                channels.THERMAL_THROTTLE: float(plant.throttled_s[slot] > 0),
            }
        )


class Sensors:
    """A source, as NVML is one: the whole rack's GPUs, or one host's."""

    name = "the simulated rack"
    local = False

    def __init__(self, rack: Rack, host: str | None = None) -> None:
        self.problems: list[SourceError] = []
        self._rack = rack
        self._host = host

    def read(self, now_s: float) -> list[Reading]:
        return [
            Reading(gpu.device, now_s, dict(values), workloads=_pod_on(gpu))
            for gpu, values in zip(self._rack.gpus, self._rack.values, strict=True)
            if self._host in (None, gpu.device.host)
        ]

    def close(self) -> None:
        """Nothing is held open."""


def _pod_on(gpu: Aged) -> tuple[Workload, ...]:
    return (Workload(namespace="serving", pod=f"llm-{gpu.device.host}-{gpu.device.index}"),)


def _plant_gpu(gpu: Aged) -> Gpu:
    resistances = gpu.resistance_k_per_w - _HEATSINK_K_PER_W, _HEATSINK_K_PER_W
    return Gpu(gpu.device.id, gpu.inlet_c, resistances, _TIME_CONSTANTS_S, _HARDWARE)
