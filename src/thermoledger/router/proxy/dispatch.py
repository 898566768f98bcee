"""Asking placement for a backend, and holding the requests for which there is no room yet."""

import time
from collections import OrderedDict
from collections.abc import Callable
from operator import attrgetter
from typing import Protocol

from thermoledger.control.placement import placer as placement
from thermoledger.control.placement.decision import REASONS
from thermoledger.router.backends.backend import Backend
from thermoledger.router.backends.catalogue import Group
from thermoledger.router.backends.pool import Fleet
from thermoledger.router.proxy.refusals import Refusal, overloaded
from thermoledger.router.settings import RouteSettings

# Each may cost a connect time-out.
UNHEALTHY_ATTEMPTS = 3
REASONS_KEPT = 4096
_figures = attrgetter("code", "outstanding", "headroom_k", "debt_minutes", "cached_tokens")
_RANKS = {"high": 0, "normal": 1, "low": 2}


class Job(Protocol):
    model: str | None
    needs: placement.Request
    tried: tuple[placement.Backend, ...]

    def send(
        self, backend: Backend, ticket: placement.Ticket, reason: bytes, model: str
    ) -> None: ...

    def refuse(self, refusal: Refusal) -> None: ...


class Dispatcher:
    def __init__(self, fleet: Fleet, settings: RouteSettings) -> None:
        self.fleet = fleet
        self.settings = settings
        self._placer = fleet.placer
        self._waiting: dict[Job, tuple[int, str]] = {}
        # One line for each priority and model, with each job's deadline.
        self._lines: dict[tuple[int, str], OrderedDict[Job, float]] = {}
        self._reasons: dict[object, bytes] = {}
        self._advancing = self._advance_again = False
        fleet.on_change = self.advance

    @property
    def queued(self) -> int:
        return len(self._waiting)

    def submit(self, job: Job) -> None:
        try:
            group = self.fleet.catalogue.group(job.model)
            if not self._place(job, group):
                self._hold(job, (_RANKS[job.needs.priority], group.model))
        except Refusal as refusal:
            job.refuse(refusal)

    def withdraw(self, job: Job) -> None:
        if key := self._waiting.pop(job, None):
            del self._lines[key][job]
            if not self._lines[key]:
                del self._lines[key]

    def release(self, backend: Backend, ticket: placement.Ticket, now_s: float) -> None:
        backend.meters.request_seconds(backend.placed.outstanding, now_s)
        self._placer.finish(ticket, now_s)
        if self._waiting:
            self.advance()

    def advance(self) -> None:
        """Give any new room to those who wait, highest priority first."""
        self._advance_again = True
        if self._advancing:
            return
        self._advancing = True
        try:
            while self._advance_again:
                self._advance_again = False
                self._take_from_fronts(lambda job, _: self._place_waiting(job))
        finally:
            self._advancing = False

    def expire(self, now_s: float) -> None:
        def give_up(job: Job, deadline_s: float) -> bool:
            if deadline_s <= now_s:
                self._turn_away(job, _no_room(job))
            return deadline_s <= now_s

        self._take_from_fronts(give_up)

    def _take_from_fronts(self, take: Callable[[Job, float], bool]) -> None:
        for key in sorted(self._lines):
            while (line := self._lines.get(key)) and take(*next(iter(line.items()))):
                pass

    def _place_waiting(self, job: Job) -> bool:
        try:
            return self._place(job, self.fleet.catalogue.group(job.model))
        except Refusal as refusal:
            self._turn_away(job, refusal)
            return True

    def _place(self, job: Job, group: Group) -> bool:
        """False if the job has to wait."""
        now_s = time.monotonic()
        candidates = group.healthy
        if job.tried or not candidates:
            candidates = _remaining(group, job.tried)
        decision = self._placer.choose(candidates, job.needs, now_s)
        placed = decision.backend
        if placed is None:
            if not candidates:
                raise overloaded("no_backend", "No backend can be reached.")
            if not any(each.limit for each in candidates):
                raise overloaded("too_hot", "Every backend is closed by its thermal guard.", 10)
            return False
        if self._waiting:
            self.withdraw(job)
        backend = self.fleet.backends[placed.name]
        reason = self._reason(decision)
        if decision.shadow and (preferred := decision.shadow.backend):
            reason += (
                f"; the policy would choose {preferred.name} ({decision.shadow.code})".encode()
            )
            self.fleet.backends[preferred.name].meters.shadow_choices += 1
            backend.meters.shadow_agreements += preferred is placed
        counts = backend.meters.decisions
        counts[decision.code] = counts.get(decision.code, 0) + 1
        backend.meters.prompt_tokens += job.needs.prompt_tokens
        backend.meters.request_seconds(placed.outstanding, now_s)
        ticket = self._placer.begin(placed, job.needs, now_s)
        if placed.outstanding > backend.guard.peak:
            backend.guard.peak = placed.outstanding
        job.send(backend, ticket, reason, group.model)
        return True

    def _reason(self, decision: placement.Decision) -> bytes:
        """Writing the sentence costs a fifth as much as deciding, and its figures often repeat."""
        key = _figures(decision)
        if (reason := self._reasons.get(key)) is None:
            if len(self._reasons) >= REASONS_KEPT:
                self._reasons.clear()
            reason = self._reasons[key] = f"{decision.code}: {decision.reason}".encode()
        return reason

    def _hold(self, job: Job, key: tuple[int, str]) -> None:
        displaced = None
        if len(self._waiting) >= self.settings.max_queued:
            lowest = max(self._lines, default=key)
            if lowest[0] <= key[0]:
                raise _no_room(job)
            displaced = next(reversed(self._lines[lowest]))
        self._waiting[job] = key
        deadline_s = time.monotonic() + self.settings.queue_timeout_s
        self._lines.setdefault(key, OrderedDict())[job] = deadline_s
        if displaced:
            self._turn_away(displaced, _no_room(displaced))

    def _turn_away(self, job: Job, refusal: Refusal) -> None:
        self.withdraw(job)
        job.refuse(refusal)


def _remaining(group: Group, tried: tuple[placement.Backend, ...]) -> list[placement.Backend]:
    """With no healthy backend left, a doubtful one is better than a certain refusal."""
    healthy = [backend for backend in group.healthy if backend not in tried]
    if healthy or len(tried) >= UNHEALTHY_ATTEMPTS:
        return healthy
    return [backend for backend in group.unhealthy if backend not in tried]


def _no_room(job: Job) -> Refusal:
    code = "yielded" if job.needs.priority == "low" else "no_room"
    return overloaded(code, f"Overloaded: {REASONS[code]}.")
