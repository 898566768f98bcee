"""The `[guard]` section."""

from typing import Annotated

import msgspec

from thermoledger.control.guard.ladder import Band, Rung
from thermoledger.control.guard.profiles import CHIP_FAMILIES, PROFILES, BandChoices
from thermoledger.guard.action_settings import (
    Celsius,
    Command,
    Deed,
    HardwareAction,
    Megahertz,
    StopUnit,
    Webhook,
    check_command,
    check_url,
)
from thermoledger.model import channels
from thermoledger.model.settings import Section

AUTOMATIC = "auto"
RUNGS: tuple[Rung, ...] = ("warning", "critical", "blind", "recovery")
COMMAND_KEYS = dict(zip(("on_warn", "on_critical", "on_blind", "on_recover"), RUNGS, strict=True))

Channels = Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]


def _check_order(warn_c: float | None, critical_c: float | None) -> None:
    if warn_c is not None and critical_c is not None and warn_c >= critical_c:
        raise ValueError(f"`warn_c` ({warn_c:g}) must be below `critical_c` ({critical_c:g})")


class BandSettings(Section, frozen=True):
    warn_c: Celsius
    critical_c: Celsius


class GuardSettings(Section, frozen=True):
    sources: tuple[str, ...] = ()
    interval_s: Annotated[float, msgspec.Meta(ge=0.01, le=3600)] = 1.0
    profile: str = AUTOMATIC
    warn_c: Celsius | None = None
    critical_c: Celsius | None = None
    bands: dict[str, BandSettings] = msgspec.field(default_factory=dict)
    hysteresis_k: Annotated[float, msgspec.Meta(gt=0, le=30)] = 5.0
    hold_s: Annotated[float, msgspec.Meta(ge=0, le=86_400)] = 60.0
    blind_after_s: Annotated[float, msgspec.Meta(ge=0, le=3600)] = 1.5

    on_warn: str | None = None
    on_critical: str | None = None
    on_blind: str | None = None
    on_recover: str | None = None
    stop_units: tuple[str, ...] = ()
    webhook: str | None = None
    actions: Annotated[tuple[Deed | HardwareAction, ...], msgspec.Meta(max_length=64)] = ()

    ceiling_c: Celsius | None = None
    ceiling_sensors: Channels = CHIP_FAMILIES
    max_clock_mhz: Megahertz | None = None
    min_clock_mhz: Megahertz = 600
    baseline_clock_mhz: Megahertz | None = None

    listen: str | None = None
    ledger: str | None = None
    publish_zone: str | None = None
    zone_sensors: Channels = CHIP_FAMILIES
    black_box_mb: Annotated[float, msgspec.Meta(ge=0.1, le=10_000)] = 64.0

    def __post_init__(self) -> None:
        if self.profile != AUTOMATIC and self.profile not in PROFILES:
            raise ValueError(f"`profile` must be one of {AUTOMATIC}, {', '.join(PROFILES)}")
        _check_order(self.warn_c, self.critical_c)
        for channel, band in self.bands.items():
            try:
                _check_order(band.warn_c, band.critical_c)
            except ValueError as error:
                raise ValueError(f"`bands.{channel}`: {error}") from None
        for key, channel in self.named_channels():
            if channels.kind(channel) != "temperature":
                known = ", ".join(channels.TEMPERATURES)
                raise ValueError(f"`{key}`: {channel!r} is no sensor; the sensors are {known}")
        for key in COMMAND_KEYS:
            check_command(key, getattr(self, key))
        check_url("webhook", self.webhook)
        check_url("ledger", self.ledger)
        try:
            for unit in self.stop_units:
                msgspec.convert({"unit": unit}, StopUnit)
        except msgspec.ValidationError:
            raise ValueError(f"`stop_units`: {unit!r} is not a unit's name") from None

    def named_channels(self) -> list[tuple[str, str]]:
        """Each sensor that these settings name, after the key that names it."""
        keys = ("bands", "ceiling_sensors", "zone_sensors")
        return [(key, channel) for key in keys for channel in getattr(self, key)]

    @property
    def governed_ceiling_c(self) -> float | None:
        """A profile turns the governor on only if it was asked for by name."""
        profile = PROFILES.get(self.profile)
        return self.ceiling_c or (profile.ceiling_c if profile else None)

    @property
    def armed(self) -> bool:
        return bool(self.actions or self.deeds() or self.governed_ceiling_c or self.max_clock_mhz)

    def band_choices(self) -> BandChoices:
        bands = {name: Band(band.warn_c, band.critical_c) for name, band in self.bands.items()}
        return BandChoices(self.warn_c, self.critical_c, bands)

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
