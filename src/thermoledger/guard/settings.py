"""The `[guard]` section."""

import logging
from typing import Annotated

import msgspec

from thermoledger.actuators.actions.command import Command, check_command
from thermoledger.actuators.actions.http_base import check_url
from thermoledger.actuators.actions.stop_unit import StopUnit
from thermoledger.actuators.actions.webhook import Webhook
from thermoledger.actuators.engines.base import UnusableEngine
from thermoledger.actuators.hardware.cap_cpu import CapCpu
from thermoledger.actuators.hardware.limit_power import LimitPower
from thermoledger.actuators.registry import AnyAction, AnyHardware, open_engine
from thermoledger.control.ceilings.settings import HoldSettings
from thermoledger.control.guard.ladder import Rung
from thermoledger.control.guard.settings import RuleSettings
from thermoledger.guard.state.locks import sysfs_roots
from thermoledger.model.errors import ThermoledgerError
from thermoledger.notices.delivery import check_addresses
from thermoledger.notices.settings import HEARTBEAT_S, Addresses, HeartbeatPeriod, check_heartbeat

RUNGS: tuple[Rung, ...] = ("warning", "critical", "blind", "recovery")
COMMAND_KEYS = dict(zip(("on_warn", "on_critical", "on_blind", "on_recover"), RUNGS, strict=True))

log = logging.getLogger(__name__)


class GuardSettings(RuleSettings, frozen=True):
    sources: tuple[str, ...] = ()

    engines: Annotated[tuple[str, ...], msgspec.Meta(max_length=64)] = ()
    stop_when_blind: bool = False
    peers: Annotated[tuple[str, ...], msgspec.Meta(max_length=16)] = ()
    peer_timeout_s: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 10.0
    share_clock_cap: bool = True

    on_warn: str | None = None
    on_critical: str | None = None
    on_blind: str | None = None
    on_recover: str | None = None
    stop_units: tuple[str, ...] = ()
    webhook: str | tuple[str, ...] = ()
    actions: Annotated[tuple[AnyAction | AnyHardware, ...], msgspec.Meta(max_length=64)] = ()

    notify: Addresses = ()
    heartbeat: str | None = None
    heartbeat_s: HeartbeatPeriod = HEARTBEAT_S
    listen: str | None = None
    ledger: str | None = None
    ceilings: HoldSettings | None = None
    publish_zone: str | None = None
    black_box_mb: Annotated[float, msgspec.Meta(ge=0.1, le=10_000)] = 64.0

    def __post_init__(self) -> None:
        RuleSettings.__post_init__(self)
        for key in COMMAND_KEYS:
            check_command(key, getattr(self, key))
        for url in self.webhooks:
            check_url("webhook", url)
        check_heartbeat(self.heartbeat)
        check_url("ledger", self.ledger)
        for url in self.peers:
            check_url("peers", url)
        try:
            for spec in self.engines:
                open_engine(spec)
        except ThermoledgerError as error:
            raise ValueError(f"`engines`: {error}") from None
        if self.ceilings and not self.ledger:
            raise ValueError("`ceilings` come from the ledger, so set `ledger` too")
        try:
            for unit in self.stop_units:
                msgspec.convert({"unit": unit}, StopUnit)
        except msgspec.ValidationError:
            raise ValueError(f"`stop_units`: {unit!r} is not a unit's name") from None

    @property
    def webhooks(self) -> tuple[str, ...]:
        return (self.webhook,) if isinstance(self.webhook, str) else self.webhook

    @property
    def caps_clock(self) -> bool:
        holds_ceilings = self.ceilings and not self.ceilings.dry_run
        return bool(self.governed_ceiling_c or self.max_clock_mhz or holds_ceilings)

    @property
    def armed(self) -> bool:
        return bool(
            self.engines or self.hardware_actions() or self.rung_actions() or self.caps_clock
        )

    def rung_actions(self) -> list[AnyAction]:
        """The actions of the tables and of the short keys, each with one rung."""
        found: list[AnyAction] = [
            action for action in self.actions if isinstance(action, AnyAction)
        ]
        found += [StopUnit(unit=unit) for unit in self.stop_units]
        found += [
            Command(on=rung, run=command)
            for key, rung in COMMAND_KEYS.items()
            if (command := getattr(self, key))
        ]
        found += [Webhook(url=url) for url in self.webhooks]
        everywhere = [
            action for action in found if isinstance(action, Webhook) and action.on is None
        ]
        return [action for action in found if action.on] + [
            msgspec.structs.replace(webhook, on=rung) for webhook in everywhere for rung in RUNGS
        ]

    def check_actions(self, *, must_have_engines: bool = True) -> None:
        """Raises for an action or engine that would fail in an emergency."""
        if must_have_engines:  # Unattended, a wrong address is logged when a notice is due.
            check_addresses(self.notify)
        for spec in self.engines:
            try:
                open_engine(spec).check()
            except ThermoledgerError as error:
                if must_have_engines and isinstance(error, UnusableEngine):
                    raise ThermoledgerError(f"[guard] --engine {spec}: {error}") from None
                log.warning("--engine %s: %s. The guard goes on.", spec, str(error).rstrip("."))
        for action in self.rung_actions():
            try:
                action.check()
            except ThermoledgerError as error:
                what = f"on {action.on}, cannot {action.describe()}"
                raise ThermoledgerError(f"[guard]: {what}: {error}") from None

    @property
    def needs_nvml(self) -> bool:
        return self.caps_clock or any(action.needs_nvml for action in self.hardware_actions())

    def hardware_actions(self) -> list[AnyHardware]:
        found = [action for action in self.actions if isinstance(action, AnyHardware)]
        if self.max_power_w:
            found.append(LimitPower(on="always", watts=self.max_power_w))
        if mhz := self.cpu_cap_mhz:
            root = str(next(iter(sysfs_roots(self.sources)), "/sys"))
            found.append(CapCpu(on="warning", mhz=mhz, root=root))
            if self.governed_ceiling_c:
                found.append(CapCpu(on="ceiling", mhz=mhz, root=root))
        return found
