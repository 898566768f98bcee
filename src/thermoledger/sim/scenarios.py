"""The built-in fleets."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from thermoledger.sim.clocks import CURVES, ClockCurve
from thermoledger.sim.engine import Hardware

H100 = Hardware()
# Power, resistance and time constant follow recorded GB10 logs. The speeds are assumptions.
GB10 = Hardware(
    prefill_tokens_per_s=2000,
    step_s=0.03,
    step_s_per_request=0.004,
    max_batch=16,
    idle_w=12,
    decode_w=45,
    full_batch_extra_w=25,
    prefill_w=95,
    throttle_c=86,
    max_clock_mhz=2500,
)
FAST_SHARE = 0.55  # of the resistance, as fitted to recorded H100 logs
RACK_SIZE = 16
BAD_MOUNT_SLOT = 12
NODE_SIZE = 8


@dataclass(frozen=True, slots=True)
class Gpu:
    id: str
    inlet_c: float
    resistances_k_per_w: tuple[float, float]  # fast, slow
    time_constants_s: tuple[float, float]
    hardware: Hardware = H100
    debt_minutes: float = 0.0  # carried into the run


@dataclass(frozen=True, slots=True)
class Failure:
    """Some GPUs lose airflow."""

    after_s: float  # from the end of the warm-up
    slots: range
    inlet_rise_k: float
    slow_resistance_factor: float


@dataclass(frozen=True, slots=True)
class Shape:
    """Drawn traffic. Lengths are lognormal, with this mean and sigma."""

    prompt_tokens: tuple[float, float] = (3000, 0.9)
    output_tokens: tuple[float, float] = (300, 0.6)
    # Bursts and lulls take turns, and last random times with these means.
    burst_factor: float = 1.0  # of the mean rate
    burst_s: float = 15.0
    lull_s: float = 35.0


# Long prompts and short answers, as in code completion. At 70% load a burst is 140%.
BURSTY = Shape((4000, 0.9), (30, 0.9), burst_factor=2.0)


@dataclass(frozen=True, slots=True)
class Scenario:
    gpus: tuple[Gpu, ...]
    swing_k: float = 0.0  # the amplitude of the room's or the coolant supply's temperature
    swing_period_s: float = 1200.0
    coolant_k_per_w: float = 0.0  # how much each GPU warms the coolant for those after it
    # Growth of the resistance, as a fraction of the first, per hour at 75 °C.
    ageing_per_wear_hour: float = 0.0
    failure: Failure | None = None
    gpus_per_backend: int = 1  # neighbours, which run in lockstep
    training_backends: int = 0  # the last ones, which no router feeds
    shape: Shape = Shape()
    clock_curve: ClockCurve = CURVES["cheap"]

    @property
    def backends(self) -> list[tuple[Gpu, ...]]:
        """Those that serve requests."""
        size = self.gpus_per_backend
        served = len(self.gpus) - size * self.training_backends
        return [self.gpus[first : first + size] for first in range(0, served, size)]


def _gpu(slot: int, inlet_c: float, k_per_w: float, slow_tau_s: float = 22.0) -> Gpu:
    resistances = (FAST_SHARE * k_per_w, (1 - FAST_SHARE) * k_per_w)
    return Gpu(f"gpu{slot:02}", inlet_c, resistances, (0.5, slow_tau_s))


def _spread(mean: float, count: int, seed: int) -> list[float]:
    """Within 6% of the mean."""
    factors = np.random.default_rng([seed, 0]).uniform(0.94, 1.06, count)
    return [mean * float(factor) for factor in factors]


def air_rack(seed: int) -> Scenario:
    resistances = _spread(0.075, RACK_SIZE, seed)
    resistances[BAD_MOUNT_SLOT] = 0.09
    inlets_c = np.linspace(24, 36, RACK_SIZE).tolist()
    return Scenario(tuple(map(_gpu, range(RACK_SIZE), inlets_c, resistances)))


def uniform(seed: int) -> Scenario:
    return Scenario(tuple(_gpu(slot, 30.0, 0.075) for slot in range(RACK_SIZE)))


def liquid_loop(seed: int) -> Scenario:
    resistances = _spread(0.045, RACK_SIZE, seed)
    gpus = (_gpu(slot, 40.0, k_per_w, 10.0) for slot, k_per_w in enumerate(resistances))
    return Scenario(tuple(gpus), swing_k=2.0, coolant_k_per_w=0.002)  # about 7 litres a minute


def spark_trio(seed: int) -> Scenario:
    # Stacked, so each box warms the next. A GB10's "inlet" is its board, which the CPU heats too.
    gpus = (
        Gpu(f"spark{slot}", 50.0 + 4 * slot, (0.3 * k_per_w, 0.7 * k_per_w), (2.0, 25.0), GB10)
        for slot, k_per_w in enumerate(_spread(0.34, 3, seed))
    )
    return Scenario(tuple(gpus), swing_k=2.0)


def cooling_failure(seed: int) -> Scenario:
    return replace(air_rack(seed), failure=Failure(900.0, range(4, 8), 8.0, 1.3))


def ageing_rack(seed: int) -> Scenario:
    # Far faster than any real part ages, so that an hour shows the feedback.
    return replace(air_rack(seed), swing_k=2.0, ageing_per_wear_hour=0.05)


def node_rack(seed: int) -> Scenario:
    nodes = 4
    resistances = _spread(0.075, nodes * NODE_SIZE, seed)
    resistances[2 * NODE_SIZE + 3] = 0.09
    inlets_c = np.linspace(24, 36, nodes).repeat(NODE_SIZE).tolist()
    gpus = tuple(map(_gpu, range(len(resistances)), inlets_c, resistances))
    return Scenario(gpus, gpus_per_backend=NODE_SIZE)


def bursty_rack(seed: int) -> Scenario:
    return replace(air_rack(seed), shape=BURSTY)


def bursty_nodes(seed: int) -> Scenario:
    return replace(node_rack(seed), shape=BURSTY)


def training_rack(seed: int) -> Scenario:
    return replace(node_rack(seed), training_backends=1)


SCENARIOS: dict[str, Callable[[int], Scenario]] = {
    "air-rack": air_rack,
    "liquid-loop": liquid_loop,
    "spark-trio": spark_trio,
    "uniform": uniform,
    "cooling-failure": cooling_failure,
    "ageing-rack": ageing_rack,
    "node-rack": node_rack,
    "bursty-rack": bursty_rack,
    "bursty-nodes": bursty_nodes,
    "training-rack": training_rack,
}
