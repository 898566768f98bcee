"""Keeps a feeder for each llama-server that has bands and a guard."""

import logging
import math
import time
from collections.abc import Callable, Iterable
from functools import partial

from thermoledger.gate.errors import HeatConfigError, PartlyRead
from thermoledger.model.events import Event
from thermoledger.router.backends.backend import Backend
from thermoledger.router.feeds import GuardFeed
from thermoledger.router.gating.feeder import Feeder
from thermoledger.router.settings import GateSettings, RouteSettings

log = logging.getLogger(__name__)


class Feeders:
    def __init__(
        self, guards: Callable[[], Iterable[GuardFeed]], report: Callable[[Event], None]
    ) -> None:
        self.by_backend: dict[Backend, Feeder] = {}
        self.short_body_bytes = math.inf  # No body up to this size holds a prompt to feed.
        self._guards = guards
        self._report = report
        self._told: dict[Backend, str] = {}

    def align(self, backends: Iterable[Backend], settings: RouteSettings) -> None:
        wanted = {b: gate for b in backends if (gate := b.link.settings.gate or settings.gate)}
        for backend, feeder in list(self.by_backend.items()):
            if wanted.get(backend) != feeder.settings or not backend.is_served_by("llamacpp"):
                self.by_backend.pop(backend).retired = True
        self._told = {backend: told for backend, told in self._told.items() if backend in wanted}
        for backend, gate in wanted.items():
            if backend not in self.by_backend and backend.listed_models is not None:
                self._add(backend, gate, settings.poll_s)
        chunks = (feeder.settings.chunk_tokens for feeder in self.by_backend.values())
        self.short_body_bytes = 2 * min(chunks, default=math.inf)

    def _add(self, backend: Backend, gate: GateSettings, poll_s: float) -> None:
        if not backend.is_served_by("llamacpp"):
            self._tell(backend, "is not gated: it does not list its models as llama-server does")
            return
        try:
            read_c = partial(self._hottest_c, backend)
            self.by_backend[backend] = Feeder(backend, gate, read_c, poll_s, self._report)
        except HeatConfigError:
            self._tell(backend, "is not gated yet: no guard gives a temperature for its devices")
        else:
            self._told.pop(backend, None)
            log.info("%s is gated at %g/%g °C", backend.name, gate.high_c, gate.low_c)

    def _tell(self, backend: Backend, what: str) -> None:
        if self._told.get(backend) != what:
            self._told[backend] = what
            log.warning("%s %s", backend.name, what)

    def _hottest_c(self, backend: Backend) -> float:
        now_s, ids = time.monotonic(), backend.placed.device_ids
        guards = [guard for guard in self._guards() if not guard.watched.isdisjoint(ids)]
        known_c = [g.hottest_c for g in guards if g.is_fresh(now_s) and g.hottest_c is not None]
        if not known_c or len(known_c) < len(guards) or any(guard.is_blind for guard in guards):
            problem = f"a guard of {backend.name} is silent or has lost a sensor"
            raise PartlyRead(problem, max(known_c, default=None))
        return max(known_c)
