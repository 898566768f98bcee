"""One inference server, as the router holds it."""

import functools
import os
import re
import ssl
from dataclasses import dataclass
from typing import Any

from thermoledger.control.placement import placer as placement
from thermoledger.control.placement.health import Health
from thermoledger.control.placement.limit import GuardLimit
from thermoledger.model.errors import ThermoledgerError
from thermoledger.router.backends.upstream import Pool
from thermoledger.router.settings import BackendSettings, Endpoint, parse_endpoint
from thermoledger.router.telemetry.meters import Meters
from thermoledger.router.wire.outbox import Outbox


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
        self.guard = GuardLimit()
        self.lost_hot = False
        self.warned_unwatched = False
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

    def is_served_by(self, engine: str) -> bool:
        """By the owner that it gives its models: `sglang` or `llamacpp`."""
        return any(model.get("owned_by") == engine for model in (self.listed_models or {}).values())

    @property
    def limit(self) -> int | None:
        settings = self.link.settings
        return self.guard.requests(settings.max_requests, settings.warning_max_requests)
