"""The [alertmanager], [haproxy], [kubernetes] and [slurm] sections."""

import re
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from thermoledger.diagnosis.kinds import KINDS, Kind
from thermoledger.model.settings import Section

ALERT_LABELS = ("alertname", "severity", "id", "host", "kind", "cause")

Share = Annotated[float, Meta(ge=0, le=1)]
Period = Annotated[float, Meta(ge=0.1, le=3600)]
Port = Annotated[int, Meta(ge=1, le=65535)]
DnsLabel = Annotated[str, Meta(pattern=r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?\Z")]


class AlertmanagerSettings(Section, frozen=True, kw_only=True):
    urls: Annotated[tuple[str, ...], Meta(min_length=1, max_length=16)]
    findings: tuple[Kind, ...] = KINDS
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    interval_s: Period = 30.0

    def __post_init__(self) -> None:
        for name in self.labels:
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or name in ALERT_LABELS:
                raise ValueError(
                    f"`labels`: {name!r} must be letters, digits and _, "
                    f"and none of {', '.join(ALERT_LABELS)}"
                )


class HaproxySettings(Section, frozen=True, kw_only=True):
    listen: str = "127.0.0.1:9473"
    dry_run: bool = True
    max_share: Share = 0.5


class MarkSettings(Section, frozen=True, kw_only=True):
    dry_run: bool = True
    max_share: Share = 0.1
    debt_minutes: Annotated[float, Meta(gt=0, le=1e6)] = 60.0
    findings: tuple[Kind, ...] = (
        "missing",
        "power_brake",
        "stuck_slow",
        "cooling_drift",
        "hot_peer",
    )
    # Longer than diagnosis takes to start, so that a restart lifts nothing.
    hold_s: Annotated[float, Meta(ge=0, le=86_400)] = 600.0
    interval_s: Period = 30.0


class Service(Section, frozen=True, kw_only=True):
    namespace: DnsLabel
    name: DnsLabel
    port: DnsLabel | Port | None = None  # needed where it has several
    scheme: Literal["http", "https"] = "http"


class BackendService(Service, frozen=True, kw_only=True):
    max_requests: Annotated[int, Meta(ge=1)] | None = None
    api_key_env: str | None = None
    ca_file: str | None = None


class KubernetesSettings(MarkSettings, frozen=True, kw_only=True):
    url: str
    token_file: str | None = None
    ca_file: str | None = None
    mark_nodes: bool = True
    exporters: tuple[Service, ...] = ()
    backends: tuple[BackendService, ...] = ()
    guards: tuple[Service, ...] = ()
    discovery_interval_s: Period = 5.0


class SlurmSettings(MarkSettings, frozen=True, kw_only=True):
    conf: str
    scontrol: str = "scontrol"
    findings: tuple[Kind, ...] = ("missing", "power_brake", "stuck_slow")
    max_weighted_share: Share = 0.5
    drain_s: Annotated[float, Meta(ge=1, le=30 * 86_400)] = 3600.0

    def __post_init__(self) -> None:
        if self.drain_s < 4 * self.interval_s:
            raise ValueError("`drain_s` must be at least four times `interval_s`")
