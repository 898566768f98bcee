"""The `[guard]` section."""

from typing import Annotated

import msgspec

from thermoledger.control.guard.ladder import Rung
from thermoledger.control.guard.settings import RuleSettings
from thermoledger.guard.action_settings import (
    Command,
    Deed,
    HardwareAction,
    StopUnit,
    Webhook,
    check_command,
    check_url,
)

RUNGS: tuple[Rung, ...] = ("warning", "critical", "blind", "recovery")
COMMAND_KEYS = dict(zip(("on_warn", "on_critical", "on_blind", "on_recover"), RUNGS, strict=True))


class GuardSettings(RuleSettings, frozen=True):
    sources: tuple[str, ...] = ()

    on_warn: str | None = None
    on_critical: str | None = None
    on_blind: str | None = None
    on_recover: str | None = None
    stop_units: tuple[str, ...] = ()
    webhook: str | None = None
    actions: Annotated[tuple[Deed | HardwareAction, ...], msgspec.Meta(max_length=64)] = ()

    listen: str | None = None
    ledger: str | None = None
    publish_zone: str | None = None
    black_box_mb: Annotated[float, msgspec.Meta(ge=0.1, le=10_000)] = 64.0

    def __post_init__(self) -> None:
        RuleSettings.__post_init__(self)
        for key in COMMAND_KEYS:
            check_command(key, getattr(self, key))
        check_url("webhook", self.webhook)
        check_url("ledger", self.ledger)
        try:
            for unit in self.stop_units:
                msgspec.convert({"unit": unit}, StopUnit)
        except msgspec.ValidationError:
            raise ValueError(f"`stop_units`: {unit!r} is not a unit's name") from None

    @property
    def armed(self) -> bool:
        return bool(self.actions or self.deeds() or self.governed_ceiling_c or self.max_clock_mhz)

    def deeds(self) -> list[Deed]:
        """Those of the tables and of the short keys, each with one rung."""
        deeds: list[Deed] = [action for action in self.actions if isinstance(action, Deed)]
        deeds += [StopUnit(unit=unit) for unit in self.stop_units]
        deeds += [
            Command(on=rung, run=command)
            for key, rung in COMMAND_KEYS.items()
            if (command := getattr(self, key))
        ]
        if self.webhook:
            deeds.append(Webhook(url=self.webhook))
        everywhere = [deed for deed in deeds if isinstance(deed, Webhook) and deed.on is None]
        return [deed for deed in deeds if deed.on] + [
            msgspec.structs.replace(webhook, on=rung) for webhook in everywhere for rung in RUNGS
        ]

    def hardware_actions(self) -> list[HardwareAction]:
        return [action for action in self.actions if isinstance(action, HardwareAction)]
