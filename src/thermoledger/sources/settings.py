"""The `[sources]` section."""

import os
import re
import socket
from fnmatch import fnmatchcase
from typing import Annotated

import msgspec

from thermoledger.model.settings import Section, check_headers

TOPOLOGY_KEYS = ("rack", "height", "zone", "loop", "loop_order")


class Endpoint(Section, frozen=True):
    """Credentials and trust for every URL that `url` covers. Secrets stay out of the file."""

    url: str  # scheme://host[:port][/path]; the host may hold * wildcards
    username: str | None = None
    password_file: str | None = None
    password_env: str | None = None
    token_file: str | None = None
    token_env: str | None = None
    ca_file: str | None = None
    verify_tls: bool = True
    headers: dict[str, str] = msgspec.field(default_factory=dict)
    host: str | None = None  # the machine that this exporter or BMC reports on

    def __post_init__(self) -> None:
        if not re.fullmatch(r"https?://[^/@\s]+(/\S*)?", self.url):
            raise ValueError("`url` must look like https://HOST[:PORT][/PATH], without a login")
        passwords = [source for source in (self.password_file, self.password_env) if source]
        tokens = [source for source in (self.token_file, self.token_env) if source]
        if len(passwords + tokens) > 1:
            raise ValueError(
                "give one of `password_file`, `password_env`, `token_file`, `token_env`"
            )
        if passwords and not self.username:
            raise ValueError("a password needs `username`")
        check_headers(self.headers)


class LabelNames(Section, frozen=True):
    """Which of a series' labels holds each fact."""

    host: str | None = None
    rack: str = "rack"
    height: str = "height"
    zone: str = "zone"
    loop: str = "loop"
    loop_order: str = "loop_order"


class SourcesSettings(Section, frozen=True):
    host: str | None = None
    timeout_s: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 5.0
    ignore_sensors: tuple[str, ...] = ()
    prometheus_selector: str = ""
    labels: LabelNames = LabelNames()
    endpoints: tuple[Endpoint, ...] = ()

    def __post_init__(self) -> None:
        matcher = r'\s*[A-Za-z_]\w*\s*(=|!=|=~|!~)\s*"(?:[^"\\\n]|\\.)*"\s*'
        if not re.fullmatch(f"({matcher}(,{matcher})*)?", self.prometheus_selector):
            raise ValueError('`prometheus_selector` must look like cluster="a",job=~"dcgm.*"')

    def ignores(self, channel: str) -> bool:
        return any(fnmatchcase(channel, pattern) for pattern in self.ignore_sensors)

    def local_host(self) -> str:
        # In a pod the host name is the pod's, so the chart passes the node's in this variable.
        return self.host or os.environ.get("THERMOLEDGER_HOST") or socket.gethostname()
