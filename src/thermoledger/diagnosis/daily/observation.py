"""What diagnosis keeps of one device's day, long after the readings have expired.

The ledger stores these as JSON. Add fields with defaults; anything else needs a new `FORMAT`.
"""

import msgspec

from thermoledger.diagnosis.thermal.model import ThermalModel

FORMAT = 1
DAY_S = 86_400.0
RESPONSE_BINS = 8
STEADY_BINS = 4


class Curve(msgspec.Struct, frozen=True, omit_defaults=True):
    """Mean temperature in bands of power. A band that the day never met has a share of 0."""

    power_w: tuple[float, ...]
    die_c: tuple[float, ...]
    share: tuple[float, ...]
    fan: tuple[float, ...] | None = None


class Load(msgspec.Struct, frozen=True):
    mean_w: float
    peak_w: float
    flicker: float  # the share of the power's variance that is new at every reading
    response: Curve  # moment by moment, with the inlet's wander taken out: for drift
    steady: Curve  # over minutes, so that a busier device's warmer heatsink counts: for peers


class Ending(msgspec.Struct, frozen=True):
    """The model's state at the last reading."""

    inlet_c: float
    filtered_w: tuple[float, ...]


class Clocks(msgspec.Struct, frozen=True):
    """While busy and not throttled: over the whole day, then in its last busy minutes."""

    usual_mhz: float
    usual_w: float | None
    recent_mhz: float
    recent_w: float | None
    recent_c: float | None
    recent_s: float


class Throttled(msgspec.Struct, frozen=True, omit_defaults=True):
    """Means over the time spent slowed for heat, and over the busy time that was not."""

    seconds: float
    die_c: float | None = None
    clock_mhz: float | None = None
    power_w: float | None = None
    free_clock_mhz: float | None = None
    free_power_w: float | None = None
    memory_c: float | None = None
    hotspot_c: float | None = None
    first_s: float = 0.0
    last_s: float = 0.0


class Braked(msgspec.Struct, frozen=True):
    """The time spent slowed by the power brake."""

    seconds: float
    first_s: float
    last_s: float
    clock_mhz: float | None


class Peak(msgspec.Struct, frozen=True, array_like=True):
    """The highest temperature that a sensor held, and when it was first and last near it."""

    value_c: float
    first_s: float
    last_s: float


class Gap(msgspec.Struct, frozen=True, array_like=True):
    """How far a sensor ran above the die at the day's highest load."""

    gap_k: float
    sensor_c: float
    power_w: float | None


class FanResponse(msgspec.Struct, frozen=True, array_like=True):
    """A fan's median speed while the die was at its hottest, and while it was well cooler."""

    hot_c: float
    hot: float
    cool: float | None
    fastest_cool: float | None
    last_s: float


class Profile(msgspec.Struct, frozen=True, array_like=True):
    """Mean power and temperature in blocks of time that line up between devices. None is a gap."""

    block_s: int
    first_block: int
    power_w: tuple[int | None, ...]
    die_c: tuple[float | None, ...]


class Observation(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    format: int
    day: int  # days since 1970 in the ledger; in a report, since the input began
    first_s: float
    last_s: float
    host: str | None = None
    index: int | None = None
    covered_s: float = 0.0
    mean_c: float | None = None
    wear_hours: float | None = None
    inlet_c: float | None = None  # measured
    fan: float | None = None
    model: ThermalModel | None = None
    no_model_reason: str | None = None
    ending: Ending | None = None
    load: Load | None = None
    clocks: Clocks | None = None
    throttled: Throttled | None = None  # None where the device does not say
    braked: Braked | None = None
    peaks: dict[str, Peak] = msgspec.field(default_factory=dict)  # of the sensors that ran warm
    gaps: dict[str, Gap] = msgspec.field(default_factory=dict)
    fans: dict[str, FanResponse] = msgspec.field(default_factory=dict)  # by channel
    lost_s: float | None = None  # since when it has said that it is lost, if the day ended so
    last_c: dict[str, float] = msgspec.field(default_factory=dict)  # by sensor
    profile: Profile | None = None
    is_coarse: bool = False  # its readings are too far apart for the temperature to lag the power
    links_s: float = 0.0  # how long link counters were watched
    link_errors: dict[str, float] = msgspec.field(default_factory=dict)  # those that counted any
