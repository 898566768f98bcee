"""Choosing a backend. The router and the simulator both run this, and pass in the time."""

import math
from collections.abc import Iterable, Sequence
from operator import attrgetter

from thermoledger.control.placement import cost
from thermoledger.control.placement.affinity import PrefixIndex, cached_tokens
from thermoledger.control.placement.decision import Decision, chosen
from thermoledger.control.placement.heat import DeviceHeat
from thermoledger.control.placement.load import (
    LAST_RESORT_SHARE,
    LEARNING_RATE,
    Backend,
    Request,
    Ticket,
)
from thermoledger.control.placement.settings import PlacementSettings
from thermoledger.control.placement.standing import price_backends

__all__ = ["Backend", "Decision", "DeviceHeat", "PlacementSettings", "Placer", "Request", "Ticket"]

# Up to this many candidates are all priced for the request. Of more, only the cheapest few are.
PRICE_ALL_UP_TO = 16
SHORTLIST = 6
LOW_PRIORITY_ROOM = 0.75  # of a backend's limit
FIRST_GUESS_REQUEST_S = 10.0
SHORTEST_REQUEST_S = 1e-3
TIE_BREAK = 1e-13  # per turn: among equals, the one that has waited longest goes first

_by_order = attrgetter("order")
_by_load = attrgetter("load_order")


class Placer:
    """Call `choose`, then `begin`, `first_token` if it is seen, and `finish` on every exit."""

    def __init__(self, settings: PlacementSettings | None = None) -> None:
        self._settings = settings or PlacementSettings()
        self._backends: list[Backend] = []
        self._heat: dict[str, tuple[DeviceHeat, float]] = {}
        self._prefixes = PrefixIndex()
        self._turn = 0
        self._typical_s = FIRST_GUESS_REQUEST_S
        self._reassess_at_s = -math.inf

    def configure(self, settings: PlacementSettings) -> None:
        self._settings = settings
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
        _reorder(backend)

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
        self._turn = backend.turn = self._turn + 1
        _reorder(backend)
        return ticket

    def first_token(self, ticket: Ticket, now_s: float) -> None:
        """The first piece of a streamed answer has come. Leave it out for a whole answer."""
        if ticket.waiting:
            if ticket.had_no_queue:
                ticket.backend.learn_prefill(ticket.new_tokens, now_s - ticket.started_s)
            ticket.backend.end_prefill(ticket, now_s)

    def finish(self, ticket: Ticket, now_s: float) -> None:
        """Release the request, however it ended. A second call does nothing."""
        if ticket.finished:
            return
        backend = ticket.backend
        if ticket.waiting:
            backend.end_prefill(ticket, now_s)
        backend.remove(ticket)
        took_s = now_s - ticket.started_s + SHORTEST_REQUEST_S
        self._typical_s += LEARNING_RATE * (took_s - self._typical_s)
        _reorder(backend)

    def _thermal(self, candidates: Sequence[Backend], request: Request, now_s: float) -> Decision:
        settings, typical_s, tokens = self._settings, self._typical_s, request.prompt_tokens
        use_cache = request.prefixes and settings.affinity_weight
        matches = self._prefixes.matches(request.prefixes) if use_cache else []
        holders, most_cached = matches[0] if matches else (0, 0)
        high, weight = request.priority == "high", settings.heat_weight
        best, best_cost, best_cached = None, math.inf, 0
        for backend in self._shortlist(candidates, holders):
            price = backend.order
            if price >= best_cost:  # surcharges only add, so none of the rest can win
                break
            cached, extra = most_cached, 0.0
            if holders and not backend.bit & holders:
                cached = cached_tokens(matches, backend.bit)
                miss = cost.miss_cost(most_cached - cached, tokens, backend, typical_s)
                extra = settings.affinity_weight * miss
            new_tokens = tokens - cached if tokens > cached else 0
            extra += cost.surcharge(backend, new_tokens, high, now_s, typical_s, weight)
            if high:  # a few requests more or fewer count for less than safety does
                price *= 1 + cost.HIGH_PRIORITY_ROOM / (backend.outstanding + 1)
            price *= 1 + extra
            if price < best_cost:
                best, best_cost, best_cached = backend, price, cached
        if best is None:
            return Decision(None, "no_room")
        return chosen(best, _thermal_code(best, high, best_cached), best_cached)

    def _shortlist(self, candidates: Sequence[Backend], holders: int) -> list[Backend]:
        """The cheapest first, and the cheapest of those that hold the longest cached prefix."""
        if len(candidates) <= PRICE_ALL_UP_TO:
            return sorted(candidates, key=_by_order)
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
            price_backends(backends, self._heat, settings, now_s)
        for backend in backends:
            _reorder(backend)


def _reorder(backend: Backend) -> None:
    if backend.outstanding >= backend.limit:
        backend.order = backend.load_order = math.inf
    else:
        backend.load_order = backend.outstanding + 1 + backend.turn * TIE_BREAK
        backend.order = backend.load_order * (1 + backend.heat_cost) / backend.share


def _literal(policy: str, candidates: Sequence[Backend]) -> Decision:
    if policy == "least-loaded":
        best = min(candidates, key=_by_order)
        return chosen(best, "least_loaded") if best.order < math.inf else Decision(None, "no_room")
    roomy = [each for each in candidates if each.order < math.inf]
    if not roomy:
        return Decision(None, "no_room")
    # These two have no notion of a share, so they heed only a cooldown with no new requests.
    roomy = [each for each in roomy if each.share > LAST_RESORT_SHARE] or roomy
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
    if backend.forecast is None:
        return "load_only"
    return "safest" if high else "load_and_heat"
