"""One inference server, as the router holds it."""

import functools
import os
import re
import ssl
from dataclasses import dataclass
from typing import Any

from thermoledger.control.placement import placer as placement
from thermoledger.control.placement.health import Health
from thermoledger.model.errors import ThermoledgerError
from thermoledger.router.backends.upstream import Pool
from thermoledger.router.settings import BackendSettings, Endpoint, parse_endpoint
from thermoledger.router.telemetry.meters import Meters
from thermoledger.router.wire.outbox import Outbox

PEAK_WINDOW_S = 120.0


@dataclass(frozen=True, slots=True)
class Link:
    """How to reach a backend. Making one is the only step of a reload that can fail."""

    settings: BackendSettings
    endpoint: Endpoint
    tls: ssl.SSLContext | None
    authorization: str | None


def link_to(settings: BackendSettings) -> Link:
    endpoint = parse_endpoint(settings.url)
    authorization = endpoint.authorization
    if settings.api_key_env:
        key = os.environ.get(settings.api_key_env, "").strip()
        if not re.fullmatch(r"[!-~]+", key):
            raise ThermoledgerError(f"{endpoint.name}: the variable in api_key_env holds no key")
        authorization = f"Bearer {key}"
    ca_file = settings.ca_file
    try:
        saved_s = os.stat(ca_file).st_mtime if ca_file else 0.0
        tls = _tls_context(ca_file, saved_s) if endpoint.tls else None
    except (OSError, ValueError) as error:
        raise ThermoledgerError(f"{endpoint.name}: ca_file {ca_file!r}: {error}") from None
    return Link(settings, endpoint, tls, authorization)


@functools.lru_cache(maxsize=16)
def _tls_context(ca_file: str | None, _saved_s: float) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca_file)


class Backend:
    def __init__(self, link: Link, placed: placement.Backend, outbox: Outbox) -> None:
        self.name = link.endpoint.name
        self.placed = placed
        self.health = Health()
        self.healthy = True
        self.meters = Meters()
        # None until it has answered. Empty if it will not say, and then it is offered every model.
        self.listed_models: dict[str, dict[str, Any]] | None = None
        self.guard_state = "normal"
        self.warned_unwatched = False
        self.peak_outstanding = 0
        self._earlier_peak = 0
        self._peak_since_s = 0.0
        self._warning_limit = 1
        self.pool = Pool(link.endpoint, link.tls, outbox)
        self.relink(link)

    def relink(self, link: Link) -> None:
        endpoint = link.endpoint
        if link.tls is not self.pool.tls:
            self.pool.close()
            self.pool = Pool(endpoint, link.tls, self.pool.outbox)
        self.link = link
        self.path = endpoint.path.encode()
        self.request_lines = f"Host: {endpoint.authority}\r\n".encode()
        if link.authorization:
            self.request_lines += f"Authorization: {link.authorization}\r\n".encode()
        self.reply_line = f"X-Thermoledger-Backend: {self.name}\r\n".encode()

    @property
    def models(self) -> dict[str, dict[str, Any]] | None:
        if configured := self.link.settings.models:
            return {name: (self.listed_models or {}).get(name, {}) for name in configured}
        return self.listed_models

    def age_peak(self, now_s: float) -> None:
        # Under a limit the peak says nothing of demand, and each warning would halve it again.
        if self.guard_state != "normal":
            self._peak_since_s = now_s
        elif now_s - self._peak_since_s > PEAK_WINDOW_S:
            self._earlier_peak = self.peak_outstanding
            self.peak_outstanding, self._peak_since_s = self.placed.outstanding, now_s

    def set_guard_state(self, state: str) -> None:
        if self.guard_state == "normal":
            self._warning_limit = max(1, max(self.peak_outstanding, self._earlier_peak) // 2)
        self.guard_state = state

    @property
    def limit(self) -> int | None:
        settings = self.link.settings
        if self.guard_state == "critical":
            return 0
        if self.guard_state == "warning":
            limit = settings.warning_max_requests or self._warning_limit
            return min(limit, settings.max_requests or limit)
        return settings.max_requests
