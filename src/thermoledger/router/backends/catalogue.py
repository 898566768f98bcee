"""Which backends serve which model. It is rebuilt on each change, so a request only looks up."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from thermoledger.control.placement import placer as placement
from thermoledger.router.backends.backend import Backend
from thermoledger.router.proxy.refusals import Refusal, overloaded

MODELS_SHOWN = 20


@dataclass(frozen=True, slots=True)
class Group:
    """The backends for one model. `model` is empty unless a backend lists it."""

    model: str
    healthy: list[placement.Backend]
    unhealthy: list[placement.Backend]


def _group(model: str, backends: Collection[Backend]) -> Group:
    healthy = [backend.placed for backend in backends if backend.healthy]
    return Group(model, healthy, [backend.placed for backend in backends if not backend.healthy])


class Catalogue:
    def __init__(self, backends: Collection[Backend]) -> None:
        self.models: dict[str, dict[str, Any]] = {}
        servers: dict[str, list[Backend]] = {}
        for backend in backends:
            for name, entry in (backend.models or {}).items():
                self.models.setdefault(name, entry)
                servers.setdefault(name, []).append(backend)
        unlisting = [backend for backend in backends if backend.models == {}]
        self._groups = {
            name: _group(name, serving + unlisting) for name, serving in servers.items()
        }
        for name, group in list(self._groups.items()):
            self._groups.setdefault(name.removesuffix(":latest"), group)  # As Ollama reads names.
        self._everyone = _group("", backends)
        self._incomplete = not backends or any(backend.models is None for backend in backends)
        self._for_other_names: Group | None = None
        lists = {frozenset(backend.models) for backend in backends if backend.models}
        if len(lists) <= 1 and not any(backend.link.settings.models for backend in backends):
            # With no choice to make, the backend decides: llama.cpp takes any name.
            self._for_other_names = self._everyone
        elif unlisting:
            self._for_other_names = _group("", unlisting)

    def group(self, model: str | None) -> Group:
        if model is None:
            return self._everyone
        if group := self._groups.get(model) or self._for_other_names:
            return group
        if self._incomplete:
            raise overloaded("no_backend", f"No backend that is up serves {model[:200]!r}.")
        raise self.not_found(model)

    def not_found(self, model: str) -> Refusal:
        served = ", ".join(sorted(self.models)[:MODELS_SHOWN]) or "none"
        message = f"No backend serves the model {model[:200]!r}. The models are: {served}."
        return Refusal(404, "model_not_found", message)
