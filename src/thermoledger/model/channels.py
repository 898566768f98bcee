"""The table of everything that is measured. Names are stored, so they never change.

A channel's name is a family, optionally followed by a slash and a part: `board/TSOC`,
`nvlink_crc/3`. The bare family of a temperature is the hottest of its parts, and sources
report both.

To add a channel, add a row to `TABLE` and report its name from a source. Validation, default
thresholds, log columns, tables and charts all follow from the row.
"""

from functools import lru_cache
from typing import Literal, NamedTuple

Kind = Literal["temperature", "gauge", "counter"]

MIN_TEMPERATURE_C = -40.0
MAX_TEMPERATURE_C = 150.0
MAX_RAW_VALUE = 9e18  # just under the 64-bit numbers with which drivers say "unknown"

XID_FALLEN_OFF_BUS = 79


class Channel(NamedTuple):
    """One family of channels. A counter is cumulative, and may reset."""

    name: str
    kind: Kind
    words: str  # as in the middle of a sentence
    lowest: float = 0.0
    highest: float = MAX_RAW_VALUE
    # A running part is never at exactly 0 °C or 0 W, but a missing sensor often is.
    zero_is_reading: bool = True
    threshold_c: float | None = None  # the default above which a temperature runs up debt
    of_host: bool = False  # it belongs to the machine, unless a log's column names a GPU
    aliases: tuple[str, ...] = ()  # other words for the sensor in the names of log columns


def temperature(
    name: str, words: str, threshold_c: float, aliases: str = "", *, of_host: bool = False
) -> Channel:
    """The row of a temperature in °C."""
    limits_c = MIN_TEMPERATURE_C, MAX_TEMPERATURE_C
    other_words = tuple(aliases.split())
    return Channel(name, "temperature", words, *limits_c, False, threshold_c, of_host, other_words)


# In the order in which they are shown.
TABLE = (
    temperature(DIE := "die", "die", 75.0, "edge core bmc"),
    # AMD's junction, where an edge sensor is the die's.
    temperature(HOTSPOT := "hotspot", "hotspot", 90.0, "junction"),
    temperature(MEMORY := "memory", "memory", 85.0, "mem hbm vram dram"),
    temperature(VRM := "vrm", "voltage regulator", 95.0, "vr"),
    temperature(INLET := "inlet", "inlet", 35.0, "intake ambient", of_host=True),
    temperature(COOLANT := "coolant", "coolant", 45.0, "liquid water", of_host=True),
    temperature(BOARD := "board", "board", 85.0, "zone acpi acpitz soc", of_host=True),
    # No GPU draws more, but faulty sensors report several kilowatts.
    Channel(POWER_W := "power_w", "gauge", "power", highest=3000.0, zero_is_reading=False),
    Channel(SM_CLOCK_MHZ := "sm_clock_mhz", "gauge", "clock", highest=20_000.0),
    Channel(UTILIZATION_PCT := "utilization_pct", "gauge", "utilization", highest=100.0),
    # NVIDIA's is a share of the noise limit, and may pass 100.
    Channel(FAN_PCT := "fan_pct", "gauge", "fan duty", highest=200.0),
    Channel(FAN_RPM := "fan_rpm", "gauge", "fan speed", highest=60_000.0),
    Channel(FREE_MEMORY_MB := "free_memory_mb", "gauge", "free memory", highest=1e8),
    # Flags: 1 while it holds, else 0.
    Channel(THERMAL_THROTTLE := "thermal_throttle", "gauge", "throttled for heat"),
    Channel(POWER_THROTTLE := "power_throttle", "gauge", "at its power cap"),
    Channel(POWER_BRAKE := "power_brake", "gauge", "slowed by the power brake"),
    # Live sources report these two only while they hold.
    Channel(LOST := "lost", "gauge", "fallen off the bus", highest=1.0, zero_is_reading=False),
    Channel(ASLEEP := "asleep", "gauge", "asleep", highest=1.0, zero_is_reading=False),
    Channel(ENERGY_J := "energy_j", "counter", "energy"),
    Channel(THERMAL_THROTTLE_S := "thermal_throttle_s", "counter", "time throttled for heat"),
    Channel(POWER_THROTTLE_S := "power_throttle_s", "counter", "time at its power cap"),
    # NVLink counters take the link as their part, if it is known.
    Channel(NVLINK_CRC := "nvlink_crc", "counter", "NVLink CRC errors"),
    Channel(NVLINK_REPLAY := "nvlink_replay", "counter", "NVLink replays"),
    Channel(NVLINK_RECOVERY := "nvlink_recovery", "counter", "NVLink recoveries"),
    Channel(ECC_CORRECTED := "ecc_corrected", "counter", "corrected ECC errors"),
    Channel(ECC_UNCORRECTED := "ecc_uncorrected", "counter", "uncorrected ECC errors"),
    Channel(
        ROWS_REMAPPED_CORRECTABLE := "rows_remapped_correctable",
        "counter",
        "rows remapped for correctable errors",
    ),
    Channel(
        ROWS_REMAPPED_UNCORRECTABLE := "rows_remapped_uncorrectable",
        "counter",
        "rows remapped for uncorrectable errors",
    ),
)

# The flags that NVML's mask of clock event reasons gives.
REASON_BITS = {
    THERMAL_THROTTLE: 0x20 | 0x40,
    POWER_THROTTLE: 0x4,
    POWER_BRAKE: 0x80,
}
BY_NAME = {row.name: row for row in TABLE}
TEMPERATURES = tuple(row.name for row in TABLE if row.kind == "temperature")
CLOCK_CAP_MHZ = "clock_cap_mhz"  # a guard adds it to a GPU's readings while it caps the clock
GUARD_CRITICAL = "guard_critical"  # 1 or 0, added to the readings that come from an armed guard
COUNTERS = tuple(row.name for row in TABLE if row.kind == "counter")
# A counter of joules or seconds has the unit in its name. The others count errors.
ERROR_COUNTERS = tuple(name for name in COUNTERS if not name.endswith(("_j", "_s")))
DEFAULT_THRESHOLDS_C = {row.name: row.threshold_c for row in TABLE if row.threshold_c is not None}
_PLACES = {name: place for place, name in enumerate(BY_NAME)}


def family(channel: str) -> str:
    return channel.partition("/")[0]


@lru_cache(maxsize=4096)
def describe(channel: str) -> Channel:
    """The row of the channel's family. A name that is not in the table is a plain gauge."""
    name = family(channel)
    return BY_NAME.get(name) or Channel(name, "gauge", name)


@lru_cache(maxsize=4096)
def kind(channel: str) -> Kind:
    return describe(channel).kind


@lru_cache(maxsize=4096)
def valid_range(channel: str) -> tuple[float, float, bool]:
    """The lowest and highest value, and whether exactly 0 is a reading."""
    row = describe(channel)
    return row.lowest, row.highest, row.zero_is_reading


def words(channel: str) -> str:
    """The channel as people say it: "voltage regulator", "board sensor TSOC"."""
    row, part = describe(channel), channel.partition("/")[2]
    if not part:
        return row.words
    return f"{row.words} sensor {part}" if row.kind == "temperature" else f"{row.words} {part}"


def order(channel: str) -> tuple[int, str]:
    """A sort key: families as in the table, each followed by its parts."""
    return _PLACES.get(family(channel), len(TABLE)), channel


def is_possible_temperature(value_c: float) -> bool:
    """False for NaN and for sentinels too."""
    return MIN_TEMPERATURE_C <= value_c <= MAX_TEMPERATURE_C
