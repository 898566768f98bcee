"""Choosing a backend. The router and the simulator both run this, and pass in the time."""

import math
from collections.abc import Iterable, Sequence
from operator import attrgetter

from thermoledger.control.placement.affinity import PrefixIndex, cached_tokens
from thermoledger.control.placement.decision import Decision, chosen
from thermoledger.control.placement.delay import least_delay
from thermoledger.control.placement.heat import DeviceHeat
from thermoledger.control.placement.load import (
    LAST_RESORT_SHARE,
    Backend,
    Request,
    Ticket,
)
from thermoledger.control.placement.pace import Pace
from thermoledger.control.placement.settings import PlacementSettings
from thermoledger.control.placement.standing import price_backends

__all__ = ["Backend", "Decision", "DeviceHeat", "PlacementSettings", "Placer", "Request", "Ticket"]

# Up to this many candidates are all priced for the request. Of more, only the cheapest few are.
PRICE_ALL_UP_TO = 16
SHORTLIST = 6
LOW_PRIORITY_ROOM = 0.75  # of a backend's limit
TIE_BREAK = 1e-13  # per turn: among equals, the one that has waited longest goes first

_by_order = attrgetter("order")
_by_load = attrgetter("load_order")


class Placer:
    """Call `choose`, then `begin`, `first_token` if it is seen, and `finish` on every exit."""

    def __init__(self, settings: PlacementSettings | None = None) -> None:
        self._pace = Pace()
        self.configure(settings or PlacementSettings())
        self._backends: list[Backend] = []
        self._heat: dict[str, tuple[DeviceHeat, float]] = {}
        self._prefixes = PrefixIndex()
        self._turn = 0
        self._busy = 0.0  # as the last choice found the pool

    def configure(self, settings: PlacementSettings) -> None:
        self._settings = settings
        self._pace.heat_weight = settings.heat_weight
        self._reassess_at_s = -math.inf

    def add_backend(self, name: str, device_ids: Iterable[str] = ()) -> Backend:
        taken = sum(backend.bit for backend in self._backends)
        backend = Backend(name, tuple(device_ids), bit=~taken & (taken + 1))
        self._backends.append(backend)
        self._reassess_at_s = -math.inf
        return backend

    def remove_backend(self, backend: Backend) -> None:
        """Its tickets can still be finished."""
        self._backends.remove(backend)
        self._prefixes.forget(backend.bit)
        used = {device_id for each in self._backends for device_id in each.device_ids}
        self._heat = {key: entry for key, entry in self._heat.items() if key in used}

    def set_limit(self, backend: Backend, limit: int | None) -> None:
        """The most requests that it may have at once. 0 closes it, and None lifts the limit."""
        backend.limit = math.inf if limit is None else limit
        backend.low_priority_limit = LOW_PRIORITY_ROOM * backend.limit
        self._reorder(backend)

    def observe(self, devices: Iterable[DeviceHeat], now_s: float) -> None:
        """Take in news of some devices. What is not renewed goes stale by itself."""
        for heat in devices:
            self._heat[heat.id] = (heat, now_s)
        self._reassess(now_s)

    def choose(self, candidates: Sequence[Backend], request: Request, now_s: float) -> Decision:
        """Pick among the healthy backends that serve the request's model. Counts nothing."""
        if now_s >= self._reassess_at_s:
            self._reassess(now_s)
        if not candidates:
            return Decision(None, "no_backend")
        if request.priority == "low":
            spare = [each for each in candidates if each.outstanding < each.low_priority_limit]
            if not spare:
                has_room = any(each.outstanding < each.limit for each in candidates)
                return Decision(None, "yielded" if has_room else "no_room")
            candidates = spare
        if self._settings.policy == "thermal":
            decision = self._thermal(candidates, request, now_s)
        else:
            decision = _literal(self._settings.policy, candidates)
        if self._settings.shadow and decision.backend:
            by_load = chosen(min(candidates, key=_by_load), "shadow")
            by_load.shadow = decision
            return by_load
        return decision

    def begin(self, backend: Backend, request: Request, now_s: float) -> Ticket:
        new_tokens = request.prompt_tokens
        if request.prefixes:
            seen = self._prefixes.record(request.prefixes, backend.bit)
            new_tokens = new_tokens - seen if new_tokens > seen else 0
        ticket = backend.add(request, new_tokens, now_s)
        self._pace.placed(backend.outstanding, self._busy)
        self._turn = backend.turn = self._turn + 1
        self._reorder(backend)
        return ticket

    def first_token(self, ticket: Ticket, now_s: float) -> None:
        """The first piece of a streamed answer has come. Leave it out for a whole answer."""
        if ticket.waiting:
            ticket.backend.learn_prefill(ticket, now_s)
            ticket.backend.end_prefill(ticket, now_s)

    def finish(self, ticket: Ticket, now_s: float) -> None:
        """Release the request, however it ended. A second call does nothing."""
        if ticket.finished:
            return
        backend = ticket.backend
        if ticket.waiting:
            backend.end_prefill(ticket, now_s)
        backend.remove(ticket)
        self._pace.finished(now_s - ticket.started_s)
        self._reorder(backend)

    def _thermal(self, candidates: Sequence[Backend], request: Request, now_s: float) -> Decision:
        settings = self._settings
        use_cache = request.prefixes and settings.affinity_weight
        matches = self._prefixes.matches(request.prefixes) if use_cache else []
        shortlist = self._shortlist(candidates, matches[0][0] if matches else 0)
        best, self._busy = least_delay(shortlist, request, matches, self._pace, settings, now_s)
        if best is None:
            return Decision(None, "no_room")
        cached = cached_tokens(matches, best.bit)
        return chosen(best, _thermal_code(best, request.priority == "high", cached), cached)

    def _shortlist(self, candidates: Sequence[Backend], holders: int) -> Sequence[Backend]:
        """The first few by load and heat, and the first that holds the longest cached prefix."""
        if len(candidates) <= PRICE_ALL_UP_TO:
            return candidates
        ordered = self._backends
        ordered.sort(key=_by_order)  # it is nearly sorted from the last time, which is quick
        if len(candidates) < len(ordered):
            ordered = list(filter(set(candidates).__contains__, ordered))
        shortlist = ordered[:SHORTLIST]
        if holders:
            for backend in ordered:
                if backend.bit & holders:
                    return shortlist if backend in shortlist else [*shortlist, backend]
        return shortlist

    def _reassess(self, now_s: float) -> None:
        settings, backends = self._settings, self._backends
        self._reassess_at_s = now_s + settings.stale_after_s / 10
        if backends:
            movable = self._pace.movable(self._pace.usual_busy)
            self._pace.moved = price_backends(backends, self._heat, settings, movable, now_s)
        for backend in backends:
            self._reorder(backend)

    def _reorder(self, backend: Backend) -> None:
        if backend.outstanding >= backend.limit:
            backend.order = backend.load_order = math.inf
        else:
            load = backend.load_order = backend.outstanding + 1 + backend.turn * TIE_BREAK
            backend.order = load * (1 + self._pace.fade * backend.heat_cost) / backend.share


def _literal(policy: str, candidates: Sequence[Backend]) -> Decision:
    if policy == "least-loaded":
        best = min(candidates, key=_by_order)
        return chosen(best, "least_loaded") if best.order < math.inf else Decision(None, "no_room")
    roomy = [each for each in candidates if each.order < math.inf]
    if not roomy:
        return Decision(None, "no_room")
    # These two have no notion of a share, so they heed only a cooldown with no new requests.
    roomy = [each for each in roomy if each.share > LAST_RESORT_SHARE] or roomy
    if policy == "least-queued":
        return chosen(min(roomy, key=attrgetter("waiting_tokens", "load_order")), "least_queued")
    if policy == "round-robin":
        return chosen(min(roomy, key=attrgetter("turn")), "round_robin")
    return chosen(min(roomy, key=_debt_then_load), "lowest_debt")


def _debt_then_load(backend: Backend) -> tuple[float, float]:
    return math.inf if backend.debt_minutes is None else backend.debt_minutes, backend.load_order


def _thermal_code(backend: Backend, high: bool, cached: int) -> str:
    if backend.share <= LAST_RESORT_SHARE:
        return "last_resort"
    if cached:
        return "prefix_cached"
    if backend.headroom_k is None:
        return "load_only"
    return "safest" if high else "load_and_heat"
