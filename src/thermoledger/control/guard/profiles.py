"""Which band each sensor gets: from a profile, the device's own limits and the user's settings."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from thermoledger.control.guard.ladder import Band
from thermoledger.model.channels import BOARD, DIE, HOTSPOT, MEMORY, VRM, family
from thermoledger.model.devices import AMD_GPU, AMD_INTEGRATED_GPU, INTEL_GPU, Device
from thermoledger.model.host_sensors import CPU_OVERSHOOT_K, DEFAULT_CPU_LIMIT_C, is_cpu
from thermoledger.model.sensors import stated_limit_c

# Inlet and coolant limits belong to the site, so they are guarded only where a band is set.
CHIP_FAMILIES = (DIE, HOTSPOT, MEMORY, VRM, BOARD)
SPARK_ZONES = ("board/TSOC", "board/TGPU")
CONSUMER_NAMES = ("geforce", "rtx", "gtx", "titan", "quadro", "radeon")
# Server cards name themselves, so a card without a name is a desktop's.
UNNAMED_GPUS = (AMD_GPU, AMD_INTEGRATED_GPU, INTEL_GPU)
# It shares the CPU's package, which is designed to run at up to 100 °C.
INTEGRATED_DIE = Band(101, 105)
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
    """The machine's profile. On a machine with both kinds of GPU, see `profile_of`."""
    gpus = [device for device in devices if device.kind == "gpu"]
    if any("gb10" in (gpu.name or "").lower() for gpu in gpus) or set(SPARK_ZONES) <= set(channels):
        return PROFILES["spark"]
    if not gpus:
        return PROFILES["generic"]
    return PROFILES["consumer" if all(map(_is_consumer, gpus)) else "datacenter"]


def profile_of(device: Device, detected: Profile) -> Profile:
    """A desktop GPU keeps its own profile beside a data-centre one."""
    is_mixed = detected.name == "datacenter" and device.kind == "gpu" and _is_consumer(device)
    return PROFILES["consumer"] if is_mixed else detected


def _is_consumer(gpu: Device) -> bool:
    name = (gpu.name or "").lower()
    if "instinct" in name:  # The oldest are called Radeon Instinct.
        return False
    return gpu.name in UNNAMED_GPUS or any(word in name for word in CONSUMER_NAMES)


@dataclass(frozen=True, slots=True)
class BandChoices:
    """What the user set. `warn_c` and `critical_c` move the main sensor's band."""

    warn_c: float | None = None
    critical_c: float | None = None
    by_channel: Mapping[str, Band] = field(default_factory=dict)

    @property
    def moves_one_edge(self) -> bool:
        return (self.warn_c is None) != (self.critical_c is None)


def band_for(
    channel: str, device: Device, profile: Profile, choices: BandChoices, *, main_family: str
) -> Band | None:
    """None for an unguarded sensor. One edge set alone can invert the band: callers check."""
    name = family(channel)
    band = (
        choices.by_channel.get(channel)
        or choices.by_channel.get(name)
        or _own_band(channel, device, profile)
        or profile.bands.get(name)
    )
    if band is None or name != main_family:
        return band
    if channel not in choices.by_channel and is_cpu(channel) and choices.moves_one_edge:
        band = choices.by_channel.get(name) or profile.bands[name]  # as for the other zones
    return Band(
        band.warn_c if choices.warn_c is None else choices.warn_c,
        band.critical_c if choices.critical_c is None else choices.critical_c,
    )


def _own_band(channel: str, device: Device, profile: Profile) -> Band | None:
    """The band that follows from what the part is, or from the limit that it states."""
    name = family(channel)
    if is_cpu(channel):
        warn_c = (device.limits.cpu_max_c or DEFAULT_CPU_LIMIT_C) + CPU_OVERSHOOT_K
        return Band(warn_c, warn_c + CPU_OVERSHOOT_K)
    if name == BOARD:
        return None
    if name == DIE and device.name == AMD_INTEGRATED_GPU and profile.name == "consumer":
        return INTEGRATED_DIE
    stated_c = stated_limit_c(name, device.limits, OPERATING_BELOW_SLOWDOWN_K)
    if stated_c is None or profile.below_limit_k is None:
        return None
    warn_k, critical_k = profile.below_limit_k
    return Band(stated_c - warn_k, stated_c - critical_k)
