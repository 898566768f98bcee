"""Asking each backend whether it is up, and which models it serves."""

import asyncio
import logging
import time
from typing import Any

import msgspec

from thermoledger.control.placement.health import Probe
from thermoledger.control.placement.load import LAST_RESORT_SHARE
from thermoledger.net.access import Access
from thermoledger.net.fetch import Fetcher
from thermoledger.net.policy import HttpError
from thermoledger.router.backends.backend import Backend
from thermoledger.router.backends.pool import Fleet
from thermoledger.router.settings import RouteSettings

RELIST_S = 15.0
MAX_MODELS = 1000

log = logging.getLogger(__name__)


class _ModelList(msgspec.Struct):
    data: list[dict[str, Any]]


class Prober:
    """Watches one backend."""

    def __init__(self, fleet: Fleet, backend: Backend, fetcher: Fetcher) -> None:
        self.tried_once = asyncio.Event()
        self._fleet = fleet
        self._backend = backend
        self._fetcher = fetcher
        self._relist_at_s = 0.0

    async def check(self, settings: RouteSettings) -> None:
        backend, timeout_s = self._backend, settings.connect_timeout_s
        was_busy = backend.placed.outstanding > 0
        result = await self._probe(timeout_s)
        if result != "ok":
            self._relist_at_s = 0.0  # It may come back with another model.
        elif time.monotonic() >= self._relist_at_s:
            await self._list_models(timeout_s)
        backend.health.probed(result, busy=was_busy or backend.placed.outstanding > 0)
        self._fleet.review_health(backend)
        self.tried_once.set()

    async def _get(self, path: str, timeout_s: float) -> tuple[int, bytes]:
        """Returns the status and body of any HTTP answer, and raises HttpError without one."""
        link = self._backend.link
        try:
            return 200, await self._fetcher.get(
                link.endpoint.name + path,
                headers={"Authorization": link.authorization} if link.authorization else None,
                access=Access(context=link.tls),
                timeout_s=timeout_s,
            )
        except HttpError as error:
            if error.kind == "status" and error.status:
                return error.status, b""
            raise

    def _probe_path(self) -> str:
        """SGLang's `/health` generates a token, so an idle backend may be spared it."""
        backend, placed = self._backend, self._backend.placed
        rests = backend.limit == 0 or placed.share <= LAST_RESORT_SHARE
        is_sglang = backend.is_served_by("sglang")
        # Only `/health` can clear a backend that it has failed.
        quiet = (rests or (is_sglang and backend.healthy)) and not placed.outstanding
        return "/v1/models" if quiet else "/health"

    async def _probe(self, timeout_s: float) -> Probe:
        try:
            status, _ = await self._get(self._probe_path(), timeout_s)
        except HttpError as error:
            if error.kind == "tls" and self._backend.healthy:
                log.warning("%s. For a private CA, set ca_file.", error)
            if not error.connected:
                return "refused"
            return "timeout" if error.kind == "timeout" else "error"
        # Ollama has no such route, and saying so shows that it is up.
        return "ok" if status < 500 or status == 501 else "error"

    async def _list_models(self, timeout_s: float) -> None:
        backend = self._backend
        try:
            status, body = await self._get("/v1/models", timeout_s)
        except HttpError:
            return
        self._relist_at_s = time.monotonic() + RELIST_S
        models = _models(body) if status == 200 else {}
        if not models and backend.listed_models:
            return  # One bad answer must not open it to every model.
        before, backend.listed_models = backend.listed_models, models
        if before is None or before.keys() != models.keys():
            if backend.models:
                log.info("%s serves %a", backend.name, list(backend.models)[:10])
            else:
                log.info("%s lists no models (%d), so it is offered all", backend.name, status)
            self._fleet.changed()


def _models(body: bytes) -> dict[str, dict[str, Any]]:
    try:
        entries = msgspec.json.decode(body, type=_ModelList).data[:MAX_MODELS]
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        return {}
    models = {entry["id"]: entry for entry in entries if isinstance(entry.get("id"), str)}
    for entry in list(models.values()):
        aliases = entry.get("aliases")  # llama.cpp's other names for the model
        for alias in aliases[:MAX_MODELS] if isinstance(aliases, list) else ():
            models.setdefault(str(alias), entry)
    return models
