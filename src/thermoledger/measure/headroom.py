"""How many kelvins each GPU has left at its usual peak load, if its cooling got worse."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec

from thermoledger.diagnosis.daily.observation import Load, Observation
from thermoledger.diagnosis.daily.observe import RECENT_BUSY_S
from thermoledger.diagnosis.thermal.model import ThermalModel, rough_resistance_k_per_w
from thermoledger.model import channels
from thermoledger.model.devices import Device
from thermoledger.model.sensors import limit_c

DAYS_USED = 3
# Speed falls as power to this exponent: 0.4 for a real RTX 5090's first cut, and up to 1.1 for an
# RTX 3090's decode.
SPEED_EXPONENTS = 0.4, 1.1
_BUSY_SHARE_OF_LIMIT = 0.7
_ABOVE_ANY_IDLE_W = 250.0


@dataclass(frozen=True, slots=True)
class Peak:
    """A GPU at its usual peak load, as it is cooled today."""

    die_c: float
    power_w: float
    resistance_k_per_w: float
    sink_k_per_w: float  # the part that a heatsink, or a coolant loop, adds
    basis: Literal["model", "readings"]
    highest_c: float  # that it has been seen at
    throttles: bool = False  # already
    # For each band of its load: the power, the temperature and the share of its time.
    bands: Sequence[tuple[float, float, float]] = ()


@dataclass(frozen=True, slots=True)
class Worsening:
    inlet_k: float = 0.0
    resistance_share: float = 0.0  # of the heatsink's or the loop's


class Headroom(msgspec.Struct, kw_only=True, gc=False):
    """None is unknown."""

    id: str
    host: str | None
    index: int | None
    headroom_k: float | None = None
    headroom_now_k: float | None = None
    throttles: bool | None = None
    limit_c: float
    peak_c: float | None = None  # unthrottled, after the change
    peak_w: float | None = None
    beyond_seen_k: float | None = None  # how far `peak_c` is above what it has been seen at
    peak_speed_loss_pct: tuple[float, float] | None = None  # an estimated range, as is the next
    speed_loss_pct: tuple[float, float] | None = None  # over all its time
    basis: str | None = None


def usual_peak(device: Device, observations: Sequence[Observation]) -> Peak | None:
    """From its latest days with a model or, where none could be fitted, with a real load."""
    days = [(o, o.load) for o in observations if o.load and o.model]
    days = days or [(o, o.load) for o in observations if o.load and _is_busy(device, o, o.load)]
    if not days:
        return None
    days = days[-DAYS_USED:]
    # The day that says most about the present cooling, asked about the usual peak of all of them.
    longest_s = max(day.covered_s for day, _ in days)
    day, load = [pair for pair in days if pair[0].covered_s >= longest_s / 4][-1]
    power_w = statistics.median_high(each.peak_w for _, each in days)
    curve = load.response
    bands = [b for b in zip(curve.power_w, curve.die_c, curve.share, strict=True) if b[2]]
    top_w, top_c, _ = bands[-1]
    resistance = rough_resistance_k_per_w(top_c, top_w)
    if day.model:
        resistance = day.model.resistance_k_per_w
        top_c += day.model.rmse_c  # it throttles on its highest readings, not on their mean
    # A heatsink takes a while to warm, so it sees less than a burst and more than minutes' mean.
    sustained = (1 + min(max(load.steady.power_w) / max(load.peak_w, 1.0), 1.0)) / 2
    die_c, highest_c = (top_c + resistance * (w - top_w) for w in (power_w, load.peak_w))
    # A fault of today may be in no model yet, and a GPU at its limit has no headroom.
    held = observations[-1].peaks.get(channels.DIE)
    if held and held.value_c >= limit_c(channels.DIE, device.limits) > die_c:
        die_c = highest_c = held.value_c
    return Peak(
        die_c=die_c,
        power_w=power_w,
        resistance_k_per_w=resistance,
        sink_k_per_w=sustained * (day.model.resistances_k_per_w[-1] if day.model else resistance),
        basis="model" if day.model else "readings",
        highest_c=highest_c,
        throttles=bool(day.throttled and day.throttled.seconds),
        bands=bands,
    )


def reported_peak(model: ThermalModel, peak_c: float, throttles: bool) -> Peak:
    """From a report, which has a model and the highest temperature but no powers."""
    resistance = model.resistance_k_per_w
    power_w = max(peak_c - model.inlet_c, 1.0) / resistance
    sink = model.resistances_k_per_w[-1]
    return Peak(peak_c, power_w, resistance, sink, "model", peak_c, throttles)


def headroom(device: Device, peak: Peak | None, change: Worsening) -> Headroom:
    limit = limit_c(channels.DIE, device.limits)
    found = Headroom(id=device.id, host=device.host, index=device.index, limit_c=limit)
    if peak is None:
        return found
    # One that throttles has reached its real limit, whatever it states.
    found.limit_c = limit = round(min(limit, peak.die_c), 1) if peak.throttles else limit
    extra_k_per_w = change.resistance_share * peak.sink_k_per_w

    def excess_k(power_w: float, die_c: float) -> float:
        return die_c + change.inlet_k + extra_k_per_w * power_w - limit

    def losses(power_w: float, die_c: float) -> list[float]:
        """Throttling sheds as much power as brings it back to its limit."""
        shed_w = max(excess_k(power_w, die_c), 0.0) / (peak.resistance_k_per_w + extra_k_per_w)
        kept = max(1 - shed_w / max(power_w, 1.0), 0.0)
        return [100 * (1 - kept**exponent) for exponent in SPEED_EXPONENTS]

    over_k = excess_k(peak.power_w, peak.die_c)
    found.headroom_k, found.headroom_now_k = _tenths(-over_k), _tenths(limit - peak.die_c)
    found.throttles, found.basis = found.headroom_k <= 0, peak.basis
    found.peak_c, found.peak_w = _tenths(limit + over_k), _tenths(peak.power_w)
    found.beyond_seen_k = _tenths(max(limit + over_k - peak.highest_c, 0.0))
    least, most = losses(peak.power_w, peak.die_c)
    found.peak_speed_loss_pct = _tenths(least), _tenths(most)
    if peak.bands:
        # By energy, so that idle time does not dilute the loss.
        work = sum(power_w * share for power_w, _, share in peak.bands) or 1.0
        by_band = [(w * share / work, losses(w, c)) for w, c, share in peak.bands if most]
        least, most = (sum(weight * lost[end] for weight, lost in by_band) for end in (0, 1))
        found.speed_loss_pct = _tenths(least), _tenths(most)
    return found


def least_first(found: Sequence[Headroom]) -> list[Headroom]:
    """Those whose headroom is unknown come last."""
    return sorted(found, key=lambda each: (each.headroom_k is None, each.headroom_k or 0, each.id))


def _is_busy(device: Device, day: Observation, load: Load) -> bool:
    if limit_w := device.limits.power_limit_w:
        return load.peak_w >= _BUSY_SHARE_OF_LIMIT * limit_w
    busy_s = day.clocks.recent_s if day.clocks else 0.0
    return busy_s >= min(day.covered_s, RECENT_BUSY_S) / 2 > 0 or load.peak_w >= _ABOVE_ANY_IDLE_W


def _tenths(value: float) -> float:
    return round(value, 1) + 0.0
