"""The keys of `[guard]` that its rules read: bands, timing and the clock governor."""

from typing import Annotated, Literal

import msgspec

from thermoledger.control.guard.ladder import Band
from thermoledger.control.guard.profiles import CHIP_FAMILIES, PROFILES, BandChoices
from thermoledger.model import channels
from thermoledger.model.settings import Section

AUTOMATIC = "auto"

Celsius = Annotated[float, msgspec.Meta(gt=0, le=150)]
Megahertz = Annotated[int, msgspec.Meta(ge=100, le=20_000)]
Watts = Annotated[float, msgspec.Meta(gt=0, le=20_000)]
Trouble = Literal["warning", "critical", "blind"]
Channels = Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]


def _check_order(warn_c: float | None, critical_c: float | None) -> None:
    if warn_c is not None and critical_c is not None and warn_c >= critical_c:
        raise ValueError(f"`warn_c` ({warn_c:g}) must be below `critical_c` ({critical_c:g})")


class BandSettings(Section, frozen=True):
    warn_c: Celsius
    critical_c: Celsius


class RuleSettings(Section, frozen=True):
    interval_s: Annotated[float, msgspec.Meta(ge=0.01, le=3600)] = 1.0
    profile: str = AUTOMATIC
    warn_c: Celsius | None = None
    critical_c: Celsius | None = None
    bands: dict[str, BandSettings] = msgspec.field(default_factory=dict)
    hysteresis_k: Annotated[float, msgspec.Meta(gt=0, le=30)] = 5.0
    hold_s: Annotated[float, msgspec.Meta(ge=0, le=86_400)] = 60.0
    blind_after_s: Annotated[float, msgspec.Meta(ge=0, le=3600)] = 1.5
    ceiling_c: Celsius | None = None
    ceiling_sensors: Channels = CHIP_FAMILIES
    max_clock_mhz: Megahertz | None = None
    max_power_w: Watts | None = None
    cpu_cap_mhz: Megahertz | None = None
    min_clock_mhz: Megahertz = 600
    baseline_clock_mhz: Megahertz | None = None
    zone_sensors: Channels = CHIP_FAMILIES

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

    def named_channels(self) -> list[tuple[str, str]]:
        """Each sensor that these settings name, after the key that names it."""
        keys = ("bands", "ceiling_sensors", "zone_sensors")
        return [(key, channel) for key in keys for channel in getattr(self, key)]

    @property
    def governed_ceiling_c(self) -> float | None:
        """A profile turns the governor on only if it was asked for by name."""
        profile = PROFILES.get(self.profile)
        return self.ceiling_c or (profile.ceiling_c if profile else None)

    def band_choices(self) -> BandChoices:
        bands = {name: Band(band.warn_c, band.critical_c) for name, band in self.bands.items()}
        return BandChoices(self.warn_c, self.critical_c, bands)
