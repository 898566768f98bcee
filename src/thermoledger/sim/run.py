"""One run: one policy on one scenario with one seed."""

from dataclasses import dataclass, field

from thermoledger.control.cooldown.planner import Cooldown, Planner, apply_shares
from thermoledger.control.cooldown.settings import CooldownSettings
from thermoledger.control.placement.placer import PlacementSettings, Placer, Ticket
from thermoledger.sim.engine import Job
from thermoledger.sim.observer import Observer
from thermoledger.sim.outcome import Outcome, Recorder
from thermoledger.sim.plant import TICK_S, Plant
from thermoledger.sim.scenarios import Scenario
from thermoledger.sim.traffic import Trace, requests_per_s, traffic

POLL_S = 2  # how often the router asks the ledger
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
        self._traffic = traffic(rate_per_s, seed, workload.high_share, workload.trace)
        self._placer = Placer(strategy.placement)
        self._tickets: dict[int, Ticket] = {}
        self._planner = strategy.cooldown and Planner(strategy.cooldown, strategy.placement)
        self._cooldowns: list[Cooldown] = []
        heeds_heat = strategy.placement.policy in ("thermal", "lowest-debt") or self._planner
        self._observer = Observer(self._plant, workload.interval_s, seed) if heeds_heat else None

    def outcome(self) -> Outcome:
        plant, placer = self._plant, self._placer
        backends = [placer.add_backend(gpu.id, [gpu.id]) for gpu in plant.scenario.gpus]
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
        if round(now_s) % POLL_S == 0:
            devices = self._observer.devices(now_s)
            if self._planner:
                self._cooldowns, _ = self._planner.plan(self._cooldowns, devices, now_s)
                self._recorder.cooldowns(sum(c.started_s == now_s for c in self._cooldowns), now_s)
            apply_shares(self._cooldowns, devices, now_s)
            self._placer.observe(devices.entries(), now_s)
