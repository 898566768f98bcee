"""One run: one policy on one scenario with one seed."""

from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from thermoledger.control.ceilings.planner import CeilingPlanner
from thermoledger.control.ceilings.settings import CeilingSettings
from thermoledger.control.cooldown.planner import Cooldown, Planner, apply_shares
from thermoledger.control.cooldown.settings import CooldownSettings
from thermoledger.control.placement.heat import HeatColumns
from thermoledger.control.placement.placer import PlacementSettings, Placer, Ticket
from thermoledger.control.placement.settings import POLICIES
from thermoledger.sim.engine import Job
from thermoledger.sim.guards import Guards
from thermoledger.sim.observer import Observer
from thermoledger.sim.outcome import Outcome, Recorder
from thermoledger.sim.plant import TICK_S, Plant
from thermoledger.sim.scenarios import Scenario
from thermoledger.sim.traffic import Trace, requests_per_s, traffic

POLL_S = 5  # how often the router and the guards ask the ledger
# How long the last requests get to finish. Those that need longer count as not completed.
DRAIN_S = 900.0


@dataclass(frozen=True, slots=True)
class Workload:
    load: float = 0.7  # as a share of the fleet's saturation throughput
    duration_s: float = 3600.0
    warmup_s: float = 1800.0
    high_share: float = 0.0  # of the requests, marked high-priority
    interval_s: int = 1  # between the ledger's readings
    trace: Trace | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Strategy:
    placement: PlacementSettings
    cooldown: CooldownSettings | None = None  # None plans no cooldowns
    ceilings: CeilingSettings | None = None  # None leases none
    fixed_cap: bool = False  # one clock cap for every GPU


# The last two are least-loaded with one clock cap for all, and thermal with ceilings.
STRATEGIES = (*POLICIES, "fixed-cap", "ceilings")


def named_strategy(
    name: str,
    placement: PlacementSettings,
    cooldown: CooldownSettings | None,
    ceilings: CeilingSettings,
) -> Strategy:
    policy = {"fixed-cap": "least-loaded", "ceilings": "thermal"}.get(name, name)
    leased = ceilings if name == "ceilings" else None
    return Strategy(replace(placement, policy=policy), cooldown, leased, name == "fixed-cap")


def simulate(scenario: Scenario, workload: Workload, strategy: Strategy, seed: int) -> Outcome:
    return _Run(scenario, workload, strategy, seed).outcome()


class _Run:
    def __init__(self, scenario: Scenario, workload: Workload, strategy: Strategy, seed: int):
        self._end_s = workload.warmup_s + workload.duration_s
        self._plant = Plant(
            scenario, self._on_first_token, self._on_finish, self._on_tick, workload.warmup_s
        )
        self._recorder = Recorder(self._plant, workload.warmup_s, self._end_s)
        rate_per_s = requests_per_s(scenario, workload.load, workload.trace)
        self._traffic = traffic(
            rate_per_s, seed, workload.high_share, workload.trace or scenario.shape
        )
        self._placer = Placer(strategy.placement)
        self._tickets: dict[int, Ticket] = {}
        self._planner = strategy.cooldown and Planner(strategy.cooldown, strategy.placement)
        self._cooldowns: list[Cooldown] = []
        self._ceilings = strategy.ceilings and CeilingPlanner(strategy.ceilings, strategy.placement)
        self._guards = strategy.ceilings and Guards(self._plant, strategy.ceilings.lease_s)
        if strategy.fixed_cap:
            clock = scenario.clock_curve.lowest_clock
            self._plant.set_clocks(np.full(len(scenario.gpus), clock))
        by_heat = strategy.placement.policy in ("thermal", "lowest-debt")
        heeds_heat = by_heat or self._planner or self._ceilings
        self._observer = Observer(self._plant, workload.interval_s, seed) if heeds_heat else None

    def outcome(self) -> Outcome:
        plant, placer = self._plant, self._placer
        backends = [
            placer.add_backend(gpus[0].id, [gpu.id for gpu in gpus])
            for gpus in plant.scenario.backends
        ]
        slots = {backend: slot for slot, backend in enumerate(backends)}
        for now_s, job, request in self._traffic:
            if now_s >= self._end_s:
                break
            plant.advance(now_s)
            backend = placer.choose(backends, request, now_s).backend
            assert backend, "no simulated backend has a limit"
            self._tickets[job.number] = placer.begin(backend, request, now_s)
            self._recorder.offered(job, request.priority == "high", slots[backend], now_s)
            plant.submit(slots[backend], job, now_s)
        now_s = self._end_s
        plant.advance(now_s)
        while self._tickets and now_s < self._end_s + DRAIN_S:
            now_s += TICK_S
            plant.advance(now_s)
        return self._recorder.outcome(now_s)

    def _on_first_token(self, job: Job, now_s: float) -> None:
        self._placer.first_token(self._tickets[job.number], now_s)
        self._recorder.first_token(job, now_s)

    def _on_finish(self, job: Job, now_s: float) -> None:
        self._placer.finish(self._tickets.pop(job.number), now_s)
        self._recorder.finished(job, now_s)

    def _on_tick(self, now_s: float) -> None:
        self._recorder.tick(now_s)
        if not self._observer or now_s >= self._end_s:
            return
        self._observer.tick(round(now_s))
        if self._guards:
            self._guards.steer(now_s, self._observer.die_c)
        if round(now_s) % POLL_S == 0:
            self._poll(self._observer.devices(now_s), now_s)

    def _poll(self, heat: HeatColumns, now_s: float) -> None:
        if self._guards:
            heat.clock_share = self._plant.clocks  # the guards tell it
        if self._planner:
            self._cooldowns, _ = self._planner.plan(self._cooldowns, heat, now_s)
            self._recorder.cooldowns(sum(c.started_s == now_s for c in self._cooldowns), now_s)
        apply_shares(self._cooldowns, heat, now_s)
        if self._guards and self._ceilings:
            self._guards.lease(self._ceilings.plan(heat, self._cooldowns, now_s), now_s)
        self._placer.observe(heat.entries(), now_s)
