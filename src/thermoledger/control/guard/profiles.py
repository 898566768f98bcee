"""Which band each sensor gets: from a profile, the device's own limits and the user's settings."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from thermoledger.control.guard.ladder import Band
from thermoledger.model.channels import BOARD, DIE, HOTSPOT, MEMORY, VRM, family
from thermoledger.model.devices import Device, Limits
from thermoledger.model.sensors import stated_limit_c

# Inlet and coolant limits belong to the site, so they are guarded only where a band is set.
CHIP_FAMILIES = (DIE, HOTSPOT, MEMORY, VRM, BOARD)
SPARK_ZONES = ("board/TSOC", "board/TGPU")
CONSUMER_NAMES = ("geforce", "rtx", "gtx", "titan", "quadro", "radeon")
# Where a device states only the temperature at which it slows down.
OPERATING_BELOW_SLOWDOWN_K = 2.0

_USUAL = {
    DIE: Band(75, 82),
    HOTSPOT: Band(90, 100),
    MEMORY: Band(85, 92),
    VRM: Band(100, 110),
    BOARD: Band(90, 94),
}


@dataclass(frozen=True, slots=True)
class Profile:
    name: str
    purpose: str
    bands: Mapping[str, Band]
    # Where a device states a limit: how far below it warning and critical begin.
    below_limit_k: tuple[float, float] | None = None
    ceiling_c: float | None = None
    # The machine's thermal zones run hotter than its GPU, and are what switches it off.
    relies_on_zones: bool = False


PROFILES = {
    profile.name: profile
    for profile in (
        Profile("spark", "a DGX Spark, for long life", _USUAL, relies_on_zones=True),
        Profile(
            "spark-speed",
            "a DGX Spark, for speed",
            _USUAL | {DIE: Band(92, 94), BOARD: Band(92, 94)},
            ceiling_c=90,
            relies_on_zones=True,
        ),
        Profile("datacenter", "data-centre GPUs, from their own limits", _USUAL, (7, 2)),
        Profile(
            "consumer",
            "desktop GPUs, from their own limits",
            _USUAL | {DIE: Band(84, 89), HOTSPOT: Band(100, 107), MEMORY: Band(96, 102)},
            (5, 2),
        ),
        Profile("generic", "a machine with no known GPU", _USUAL),
    )
}


def detect_profile(devices: Iterable[Device], channels: Iterable[str]) -> Profile:
    names = [(device.name or "").lower() for device in devices if device.kind == "gpu"]
    if any("gb10" in name for name in names) or set(SPARK_ZONES) <= set(channels):
        return PROFILES["spark"]
    if not names:
        return PROFILES["generic"]
    if all(any(word in name for word in CONSUMER_NAMES) for name in names):
        return PROFILES["consumer"]
    return PROFILES["datacenter"]


@dataclass(frozen=True, slots=True)
class BandChoices:
    """What the user set. `warn_c` and `critical_c` move the main sensor's band."""

    warn_c: float | None = None
    critical_c: float | None = None
    by_channel: Mapping[str, Band] = field(default_factory=dict)


def band_for(
    channel: str, limits: Limits, profile: Profile, choices: BandChoices, *, main_family: str
) -> Band | None:
    """None for an unguarded sensor. One edge set alone can invert the band: callers check."""
    name = family(channel)
    band = (
        choices.by_channel.get(channel)
        or choices.by_channel.get(name)
        or _band_from_limit(name, limits, profile)
        or profile.bands.get(name)
    )
    if band is None or name != main_family:
        return band
    return Band(
        band.warn_c if choices.warn_c is None else choices.warn_c,
        band.critical_c if choices.critical_c is None else choices.critical_c,
    )


def _band_from_limit(name: str, limits: Limits, profile: Profile) -> Band | None:
    stated_c = stated_limit_c(name, limits, OPERATING_BELOW_SLOWDOWN_K)
    if stated_c is None or profile.below_limit_k is None:
        return None
    warn_k, critical_k = profile.below_limit_k
    return Band(stated_c - warn_k, stated_c - critical_k)
