"""The `[route]` section of the settings file."""

import base64
import math
import re
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from thermoledger.gate import settings as gate_settings
from thermoledger.model.settings import Section

MIN_CHUNK_TOKENS = 16


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A parsed URL. `name` is the URL without credentials, so it is safe to show."""

    name: str
    tls: bool
    host: str
    port: int
    authority: str
    path: str
    authorization: str | None


def parse_endpoint(url: str) -> Endpoint:
    shown = re.sub(r"[^/]*@|[?#].*", "", url) if url.count("@") < 2 else "the URL"
    if "@" in url and not re.fullmatch(r"\w+://[^/?#]*@[^@]*", url):
        shown = "the URL"  # Its password has a character that should have been escaped.
    problem = ValueError(f"{shown!r} is not of the form http://HOST:PORT or https://HOST:PORT")
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise problem from None
    well_formed = parts.scheme in ("http", "https") and re.fullmatch(r"[!-~]+", url)
    if not well_formed or not parts.hostname or parts.query or parts.fragment or "@" in parts.path:
        raise problem
    authorization = None
    if parts.username is not None:
        credentials = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        authorization = "Basic " + base64.b64encode(credentials.encode()).decode()
    authority = parts.netloc.rpartition("@")[2]
    # People paste the base URL of their OpenAI client, which ends in /v1.
    path = parts.path.rstrip("/").removesuffix("/v1")
    tls = parts.scheme == "https"
    name = f"{parts.scheme}://{authority}{path}"
    port = port or (443 if tls else 80)
    return Endpoint(name, tls, parts.hostname, port, authority, path, authorization)


class GateSettings(Section, frozen=True, kw_only=True):
    high_c: float
    low_c: float
    mode: str = "band"
    max_wait_s: float | None = None
    chunk_tokens: int = 512  # llama-server's default --ubatch-size

    def __post_init__(self) -> None:
        gate_settings.Settings(self.high_c, self.low_c, self.mode, max_wait_s=self.max_wait_s)
        if self.chunk_tokens < MIN_CHUNK_TOKENS:
            raise ValueError(f"chunk_tokens must be at least {MIN_CHUNK_TOKENS}")


class BackendSettings(Section, frozen=True, kw_only=True):
    url: str
    devices: tuple[str, ...] = ()
    models: tuple[str, ...] = ()  # Left empty, they are read from the backend's /v1/models.
    max_requests: int | None = None
    warning_max_requests: int | None = None  # Left out, it is half of the recent peak.
    api_key_env: str | None = None
    ca_file: str | None = None
    gate: GateSettings | None = None  # Left out, it is that of [route].

    def __post_init__(self) -> None:
        parse_endpoint(self.url)
        if "" in self.devices:
            raise ValueError("a device id is empty")
        for key in ("max_requests", "warning_max_requests"):
            if getattr(self, key) is not None and getattr(self, key) < 1:
                raise ValueError(f"{key} must be at least 1")


class RouteSettings(Section, frozen=True, kw_only=True):
    backends: tuple[BackendSettings, ...] = ()
    listen: str = "127.0.0.1:9472"
    ledger: str | None = None
    guards: tuple[str, ...] = ()
    gate: GateSettings | None = None
    poll_s: float = 1.0
    health_interval_s: float = 2.0
    connect_timeout_s: float = 5.0
    stall_s: float = 1800.0
    client_timeout_s: float = 75.0
    queue_timeout_s: float = 30.0
    shutdown_timeout_s: float = 600.0
    report_interval_s: float = 60.0
    max_queued: int = 1024
    max_connections: int = 8192
    max_body_bytes: int = 32 << 20
    max_buffered_bytes: int = 512 << 20

    def __post_init__(self) -> None:
        for key in self.__struct_fields__:
            if key.endswith("_s") or key.startswith("max_"):
                least = 0 if key == "max_queued" else 0.01
                if not least <= getattr(self, key) < math.inf:
                    raise ValueError(f"{key} must be at least {least}")
        if self.max_buffered_bytes < self.max_body_bytes:
            raise ValueError("max_buffered_bytes must be at least max_body_bytes")
        for url in filter(None, (self.ledger, *self.guards)):
            parse_endpoint(url)
        if not self.guards and (self.gate or any(backend.gate for backend in self.backends)):
            raise ValueError("the gate takes its temperatures from guards, and none is given")
        seen = set()
        for backend in self.backends:
            name = parse_endpoint(backend.url).name
            if name in seen:
                raise ValueError(f"the backend {name} is given twice; list its devices together")
            seen.add(name)
