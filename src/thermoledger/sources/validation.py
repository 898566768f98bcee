"""Filters out the numbers that drivers and exporters use to mean "unknown"."""

from collections.abc import Mapping

from thermoledger.model import channels

# DCGM's blanks, each with three neighbours. Its 64-bit one is above every counter's range.
SENTINELS = frozenset(
    float(blank + offset) for blank in (2147483632, 140737488355328) for offset in range(4)
)


def is_valid(channel: str, value: float) -> bool:
    lowest, highest, zero_counts = channels.valid_range(channel)
    return lowest <= value <= highest and (zero_counts or value != 0)


def valid_values(values: Mapping[str, float | None]) -> dict[str, float]:
    return {
        channel: float(value)
        for channel, value in values.items()
        if value is not None and is_valid(channel, value)
    }


def has_temperature(values: Mapping[str, float]) -> bool:
    return not values.keys().isdisjoint(channels.TEMPERATURES)


def keep_highest(values: dict[str, float], channel: str, value: float) -> None:
    if channel not in values or value > values[channel]:
        values[channel] = value


def add_with_family(values: dict[str, float], channel: str, value: float) -> None:
    """Record a valid part, such as `board/TSOC`, and the highest part as the bare family."""
    if is_valid(channel, value):
        keep_highest(values, channel, value)
        keep_highest(values, channels.family(channel), value)


def die_from_hotspot(values: dict[str, float]) -> None:
    """On AMD parts without an edge sensor, the junction is the die's only temperature."""
    if channels.HOTSPOT in values and channels.DIE not in values:
        values[channels.DIE] = values.pop(channels.HOTSPOT)


def throttle_flags(reason_bits: int) -> dict[str, float]:
    return {flag: float(bool(reason_bits & bits)) for flag, bits in channels.REASON_BITS.items()}
