"""The [gateways] section."""

import re
from typing import Annotated, ClassVar

import msgspec
from msgspec import Meta

from thermoledger.control.cluster.settings import Period, Service, Share
from thermoledger.control.cluster.workers import GatewayKind
from thermoledger.model.settings import Section

# They are logged and journalled, so they may hold no login or query.
_PLAIN_URL = re.compile(r"[a-z]+://[^\s@?#]*[^\s@?#/]")


class GatewaySettings(Section, frozen=True, kw_only=True):
    kind: ClassVar[GatewayKind]

    workers: dict[str, Annotated[tuple[str, ...], Meta(min_length=1)]] = msgspec.field(
        default_factory=dict
    )
    services: tuple[Service, ...] = ()
    dry_run: bool = True
    max_share: Share = 0.5
    hold_s: Annotated[float, Meta(ge=0, le=86_400)] = 60.0
    interval_s: Period = 2.0

    def __post_init__(self) -> None:
        for url in self.workers:
            _check_url("workers", url)

    @property
    def gateway_url(self) -> str:
        """Empty for Dynamo, whose workers are each told."""
        return ""


class DynamoSettings(GatewaySettings, frozen=True, kw_only=True):
    kind: ClassVar[GatewayKind] = "dynamo"

    keep_taints: dict[str, tuple[str, ...]] | None = None  # the operator's own, by worker

    def __post_init__(self) -> None:
        super().__post_init__()
        for url in self.keep_taints or ():
            _check_url("keep_taints", url)
            if url not in self.workers and not self.services:
                raise ValueError(f"`keep_taints`: {url} is not among `workers`")


class _RouterSettings(GatewaySettings, frozen=True, kw_only=True):
    url: str

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_url("url", self.gateway_url)

    @property
    def gateway_url(self) -> str:
        return self.url.rstrip("/")


class SmgSettings(_RouterSettings, frozen=True, kw_only=True):
    kind: ClassVar[GatewayKind] = "smg"

    api_key_env: str | None = None  # holds the key that its workers were registered with


class VllmRouterSettings(_RouterSettings, frozen=True, kw_only=True):
    kind: ClassVar[GatewayKind] = "vllm_router"


class GatewaysSettings(Section, frozen=True, kw_only=True):
    dynamo: DynamoSettings | None = None
    smg: tuple[SmgSettings, ...] = ()
    vllm_router: tuple[VllmRouterSettings, ...] = ()

    def __post_init__(self) -> None:
        if len({each.gateway_url for each in self.every}) < len(self.every):
            raise ValueError("two gateways have the same `url`")
        for each in self.every:
            if not (each.workers or each.services):
                raise ValueError(f"`{each.kind}` needs `workers` or `services`")

    @property
    def every(self) -> list[GatewaySettings]:
        return [*([self.dynamo] if self.dynamo else []), *self.smg, *self.vllm_router]


def _check_url(key: str, url: str) -> None:
    if not _PLAIN_URL.fullmatch(url):
        raise ValueError(
            f"`{key}`: a URL must look like http://HOST:PORT, with no login, query or last slash"
        )
