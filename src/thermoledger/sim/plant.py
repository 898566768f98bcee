"""A scenario's engines, their GPUs and their surroundings, moved through time together.

A die is two thermal poles above its inlet. The fast one follows every step of the engine; the slow
one, the surroundings and the clocks move once a tick.
"""

import math
from collections.abc import Callable
from heapq import heapify, heappop, heappush

import numpy as np

from thermoledger.history.ageing import wear_rate
from thermoledger.model.series import Floats
from thermoledger.sim.engine import Engine, Job, Listener
from thermoledger.sim.scenarios import Scenario

TICK_S = 1.0
RELEASE_K = 3.0  # below the throttling temperature
# A training job computes for this long at full speed, and then saves a checkpoint.
TRAINING_S, CHECKPOINT_S = 280.0, 20.0


class Plant:
    """Time starts at 0. Listeners are called in time order, from inside `advance`.

    The arrays have a row for each GPU, and hold as of the last tick.
    """

    def __init__(
        self,
        scenario: Scenario,
        on_first_token: Listener,
        on_finish: Listener,
        on_tick: Callable[[float], None],
        warmup_s: float = 0.0,
    ) -> None:
        self.scenario = scenario
        gpus, size = scenario.gpus, scenario.gpus_per_backend
        self.engines = [
            Engine(gpu.hardware, gpu.time_constants_s[0], *listeners)
            for slot, gpu in enumerate(gpus[::size])
            for listeners in [
                (on_first_token, on_finish)
                if slot < len(scenario.backends)
                else (lambda *_: None, self._on_trained)
            ]
        ]
        self._on_tick = on_tick
        self._warmup_s = warmup_s
        self._size = size
        self._idle_w, self._peak_w, self._limit_c, self._base_inlet_c = np.array(
            [
                (g.hardware.idle_w, g.hardware.prefill_w, g.hardware.throttle_c, g.inlet_c)
                for g in gpus
            ],
            dtype=float,
        ).T
        self._base_k_per_w = np.array([gpu.resistances_k_per_w for gpu in gpus]).T
        self._k_per_w, self._inlet_c = self._base_k_per_w, self._base_inlet_c
        self._decay = np.exp(-TICK_S / np.array([gpu.time_constants_s for gpu in gpus]).T)
        self._wear_hours = np.zeros(len(gpus))
        self._totals = np.zeros((3, len(gpus)))  # each engine's energy, fast power, throttled time
        self._first_to_trip = np.arange(len(gpus))[::size]
        self._next_tick_s = TICK_S
        self._events: list[tuple[float, int]] = []  # some are outdated
        self._training_at_s = dict.fromkeys(range(len(scenario.backends), len(self.engines)), 0.0)
        self.mean_power_w = self._idle_w  # over the last tick
        self.throttled_s = np.zeros(len(gpus))  # in the last tick
        self.set_clocks(np.ones(len(gpus)))
        self.settle(self._idle_w)

    def settle(self, power_w: Floats | float) -> None:
        """Put every die where this power would leave it."""
        self._rise_k = self._k_per_w * power_w
        self.temperatures_c: Floats = self._inlet_c + self._rise_k[0] + self._rise_k[1]

    def set_clocks(self, clocks: Floats) -> None:
        """Each GPU's cap as a share of its full clock. Call it from `on_tick`."""
        curve = self.scenario.clock_curve
        self.clocks, speeds = clocks, curve.speed(clocks)
        # The GPUs of a backend wait for the slowest of them, and draw less while they do.
        self.speeds: Floats = speeds.reshape(-1, self._size).min(axis=1)
        busy_w = curve.power(clocks) * self._peak_w - self._idle_w
        working = self.speeds.repeat(self._size) / speeds
        self._gain = working * busy_w / (self._peak_w - self._idle_w)

    def submit(self, slot: int, job: Job, now_s: float) -> None:
        """`slot` is a backend's. Call `advance(now_s)` first."""
        engine = self.engines[slot]
        before_s = engine.next_event_s
        engine.submit(job, now_s)
        if engine.next_event_s != before_s:
            heappush(self._events, (engine.next_event_s, slot))

    def advance(self, to_s: float) -> None:
        while self._next_tick_s <= to_s:
            self._fire_until(self._next_tick_s)
            self._tick()
        self._fire_until(to_s)

    def _fire_until(self, to_s: float) -> None:
        events, engines = self._events, self.engines
        while events and events[0][0] <= to_s:
            time_s, slot = heappop(events)
            engine = engines[slot]
            while engine.next_event_s == time_s:
                engine.fire()
                if engine.next_event_s != time_s:
                    heappush(events, (engine.next_event_s, slot))

    def _tick(self) -> None:
        now_s = self._next_tick_s
        self._next_tick_s += TICK_S
        for engine in self.engines:
            engine.advance(now_s)
        self._heat_dies()
        self._on_tick(now_s)
        self._update_surroundings(now_s)
        self._set_conditions()
        self._train(now_s)
        self._events = [(engine.next_event_s, slot) for slot, engine in enumerate(self.engines)]
        heapify(self._events)

    def _heat_dies(self) -> None:
        totals = np.array([(e.energy_j, e.fast_w, e.throttled_s) for e in self.engines]).T
        before, self._totals = self._totals, totals.repeat(self._size, axis=1)
        energy_j, _, throttled_s = self._totals - before
        self.mean_power_w = self._idle_w + self._gain * energy_j / TICK_S
        self.throttled_s = np.zeros(len(throttled_s))
        self.throttled_s[self._first_to_trip] = throttled_s[self._first_to_trip]
        fast_decay, slow_decay = self._decay
        fast_w = self._idle_w * (1 - fast_decay)
        fast_w += self._gain * (self._totals[1] - before[1] * fast_decay)
        added_w = np.array([fast_w, self.mean_power_w * (1 - slow_decay)])
        self._rise_k = self._rise_k * self._decay + self._k_per_w * added_w
        self.temperatures_c = self._inlet_c + self._rise_k[0] + self._rise_k[1]

    def _set_conditions(self) -> None:
        """Tell each engine its speed, and at what power its first GPU would throttle."""
        w_per_k = 1 / np.maximum(self._k_per_w[0] * self._gain, 1e-9)
        trip_w = self._totals[1] + (self._limit_c - self.temperatures_c) * w_per_k
        first = trip_w.reshape(-1, self._size).argmin(axis=1)
        first = self._first_to_trip = first + np.arange(0, len(trip_w), self._size)
        levels_w = trip_w[first].tolist(), (trip_w - RELEASE_K * w_per_k)[first].tolist()
        for engine, *conditions in zip(self.engines, self.speeds.tolist(), *levels_w, strict=True):
            engine.set_conditions(*conditions)

    def _update_surroundings(self, now_s: float) -> None:
        scenario, failure = self.scenario, self.scenario.failure
        swung_k = scenario.swing_k * math.sin(math.tau * now_s / scenario.swing_period_s)
        inlet_c, k_per_w = self._base_inlet_c + swung_k, self._base_k_per_w.copy()
        if scenario.coolant_k_per_w:
            # Heat reaches the coolant through the slow pole, so it arrives smoothed.
            shed_w = self._rise_k[1] / self._k_per_w[1]
            inlet_c += scenario.coolant_k_per_w * (shed_w.cumsum() - shed_w)
        if scenario.ageing_per_wear_hour:
            self._wear_hours += wear_rate(self.temperatures_c) * TICK_S / 3600
            k_per_w *= 1 + scenario.ageing_per_wear_hour * self._wear_hours
        if failure and now_s >= self._warmup_s + failure.after_s:
            inlet_c[failure.slots] += failure.inlet_rise_k
            k_per_w[1, failure.slots] *= failure.slow_resistance_factor
        self._inlet_c, self._k_per_w = inlet_c, k_per_w

    def _train(self, now_s: float) -> None:
        """A stretch of training is one long prompt."""
        for slot, at_s in self._training_at_s.items():
            if at_s <= now_s:
                engine, self._training_at_s[slot] = self.engines[slot], math.inf
                tokens = int(TRAINING_S * engine.hardware.prefill_tokens_per_s)
                engine.submit(Job(slot, tokens, 1), now_s)

    def _on_trained(self, job: Job, now_s: float) -> None:
        self._training_at_s[job.number] = now_s + CHECKPOINT_S
