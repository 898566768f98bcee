"""The set of backends, their health and their limits."""

import logging
import time
from collections.abc import Callable, Container, Mapping, Sequence, Set

from thermoledger.control.placement.limit import worst_state
from thermoledger.control.placement.placer import Placer
from thermoledger.model.events import Event
from thermoledger.model.names import Names
from thermoledger.model.text import printable
from thermoledger.router.backends.backend import Backend, link_to
from thermoledger.router.backends.catalogue import Catalogue
from thermoledger.router.proxy.refusals import Refusal
from thermoledger.router.settings import BackendSettings
from thermoledger.router.wire.outbox import Outbox

log = logging.getLogger(__name__)


class Fleet:
    def __init__(self, placer: Placer, report: Callable[[Event], None]) -> None:
        self.placer = placer
        self.outbox = Outbox()
        self.backends: dict[str, Backend] = {}
        self.on_change: Callable[[], None] = lambda: None
        self._report = report
        self._catalogue: Catalogue | None = None

    @property
    def catalogue(self) -> Catalogue:
        if self._catalogue is None:
            self._catalogue = Catalogue(self.backends.values())
        return self._catalogue

    @property
    def device_ids(self) -> list[str]:
        return sorted({each for b in self.backends.values() for each in b.placed.device_ids})

    @property
    def device_names(self) -> list[str]:
        """As the settings give them: ids, `HOST/gpuN` or hosts."""
        return sorted({each for b in self.backends.values() for each in b.link.settings.devices})

    def resolve(self, names: Names) -> None:
        """Point each backend at the GPUs that its names now stand for."""
        for backend in self.backends.values():
            ids = (
                key
                for name in backend.link.settings.devices
                for key in [gpu.id for gpu in names.exact_gpus(name)] or [name]
            )
            backend.placed.device_ids = tuple(dict.fromkeys(ids))

    def replace(self, wanted: Sequence[BackendSettings]) -> None:
        """All or nothing. A backend that stays keeps its load; one that goes finishes its work."""
        links = {link.endpoint.name: link for link in map(link_to, wanted)}
        for name, backend in list(self.backends.items()):
            if name not in links or links[name].settings.devices != backend.link.settings.devices:
                del self.backends[name]
                self.placer.remove_backend(backend.placed)
                backend.pool.close()
        for name, link in links.items():
            if name in self.backends:
                self.backends[name].relink(link)
            else:
                placed = self.placer.add_backend(name, link.settings.devices)
                self.backends[name] = Backend(link, placed, self.outbox)
            self.placer.set_limit(self.backends[name].placed, self.backends[name].limit)
        self.changed()

    def changed(self) -> None:
        self._catalogue = None
        self.on_change()

    def review_health(self, backend: Backend) -> None:
        problem = backend.health.problem
        if backend.healthy == (problem is None):
            return
        backend.healthy = problem is None
        if problem:
            self._announce(backend, "backend_down", f"is out of rotation: {problem}.")
        else:
            self._announce(backend, "backend_up", "is back in rotation.")
        self.changed()

    def strike(self, backend: Backend, model: str | None) -> None:
        """Count a failure that was not the client's. It is ejected only beside a sound peer."""
        record = backend.health.record
        record.strike()
        if record.is_out_of_strikes and self.sound_peers(backend, model):
            record.eject(time.monotonic())
            self.review_health(backend)

    def sound_peers(self, backend: Backend, model: str | None) -> list[Backend]:
        """Those that serve the model, are open, and are not themselves due to be ejected."""
        try:
            group = self.catalogue.group(model)
        except Refusal:  # the model has gone since the request was placed
            return []
        peers = (self.backends[each.name] for each in group.healthy if each.limit)
        return [p for p in peers if p is not backend and not p.health.record.is_out_of_strikes]

    def note_lost_hot(self, ids: Set[str]) -> None:
        for backend in list(self.backends.values()):
            lost = not ids.isdisjoint(backend.placed.device_ids)
            if lost and not backend.lost_hot:
                what = "is a last resort: its GPU was too hot, and is now unknown."
                self._announce(backend, "lost_hot", what)
            elif backend.lost_hot and not lost:
                self._announce(backend, "lost_hot_ended", "is no longer a last resort.")
            backend.lost_hot = lost

    def obey_guards(self, states: Mapping[str, str]) -> None:
        """`states` has each device that a fresh, armed guard watches."""
        for backend in list(self.backends.values()):
            state = worst_state(map(states.get, backend.placed.device_ids))
            if state == backend.guard.state:
                continue
            backend.guard.set_state(state)
            self.placer.set_limit(backend.placed, backend.limit)
            action = {
                "critical": "gets no new requests: its guard is critical.",
                "warning": f"is held to {backend.limit} requests at once: its guard warns.",
                "normal": "is no longer limited: its guard has recovered, or is unknown.",
            }[state]
            self._announce(backend, f"guard_{state}", action)
            self.on_change()

    def warn_of_unwatched(self, watched: Container[str], hint: Callable[[str], str]) -> None:
        """Once for each backend. A mistyped id would otherwise turn its protection off unseen."""
        for backend in self.backends.values():
            ids = backend.placed.device_ids
            unwatched = [each for each in ids if each not in watched]
            if (unwatched or not ids) and not backend.warned_unwatched:
                backend.warned_unwatched = True
                why = "it names no device, so no temperature or guard applies to it"
                if ids:
                    why = f"no ledger or guard has a reading of {unwatched!a} so far"
                    why += f": {printable(hint(unwatched[0]))}"
                log.warning("%s: %s; `thermoledger status --json` lists the ids", backend.name, why)

    def _announce(self, backend: Backend, code: str, what: str) -> None:
        reason = f"{backend.name} {what}"
        numbers = {"outstanding": float(backend.placed.outstanding)}
        if backend.limit is not None:
            numbers["limit"] = backend.limit
        log.info("%s: %s", code, reason)
        devices = backend.placed.device_ids
        self._report(
            Event(
                time.time(),
                "traffic",
                code,
                reason,
                device_ids=devices,
                subject=backend.name,
                numbers=numbers,
            )
        )
