"""Planned windows of light load. They steer new requests, and never touch running ones.

The planner's whole state is a list of `Cooldown`s. Each function returns a new list, and the
events that record the change.
"""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from thermoledger.control.cooldown.settings import CooldownSettings
from thermoledger.control.placement.forecast import forecast
from thermoledger.control.placement.heat import HeatColumns, number
from thermoledger.control.placement.settings import PlacementSettings
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.events import Event

LOOK_AHEAD_MIN = 1.0
EASE_FROM = 0.7  # of the allowed swing


class Cooldown(msgspec.Struct, frozen=True, kw_only=True):
    """Stored as JSON, so fields may be added but not changed."""

    device_id: str
    started_s: float
    ends_s: float
    share: float
    ramp_s: float
    code: str  # heading_for_throttle or by_operator
    reason: str
    start_c: float | None = None  # this and the next are readings
    lowest_c: float | None = None
    start_mean_c: float | None = None  # steadier, so the swing is measured from it
    start_power_w: float | None = None
    depth_k: float = 0.0  # how far below `start_mean_c` it puts a guard's ceiling
    max_swing_k: float | None = None
    ended: bool = False  # its effect has been recorded

    def is_over(self, now_s: float) -> bool:
        return now_s >= self.ends_s + self.ramp_s

    def share_at(self, now_s: float, recent_c: float | None) -> float:
        if self.is_over(now_s):
            return 1.0
        regained = self._ramped(now_s)
        start_c = self.start_c if self.start_mean_c is None else self.start_mean_c
        if self.max_swing_k and start_c is not None and recent_c is not None:
            # A deep swing costs more in fatigue than it saves in wear.
            swung = (start_c - recent_c) / self.max_swing_k
            regained = max(regained, min(1.0, (swung - EASE_FROM) / (1 - EASE_FROM)))
        return self.share + (1 - self.share) * regained

    def ceiling_at(self, now_s: float, usual_c: float) -> float:
        """This is how a GPU that no router feeds is cooled."""
        if self.is_over(now_s) or self.start_mean_c is None:
            return usual_c
        lowered_k = max(usual_c - (self.start_mean_c - self.depth_k), 0.0)
        return usual_c - lowered_k * (1 - self._ramped(now_s))

    def _ramped(self, now_s: float) -> float:
        return (now_s - self.ends_s) / self.ramp_s if now_s > self.ends_s else 0.0


class _Measured(NamedTuple):
    """A GPU's latest readings, and its mean temperature. None is unknown."""

    temperature_c: float | None = None
    mean_c: float | None = None
    power_w: float | None = None


class Change(NamedTuple):
    cooldowns: list[Cooldown]
    events: list[Event]


class CooldownRefused(ThermoledgerError):
    """The request was understood, but a limit or the present state forbids it."""


class Planner:
    def __init__(self, settings: CooldownSettings, placement: PlacementSettings) -> None:
        self.settings = settings
        self._placement = placement

    def plan(self, cooldowns: Sequence[Cooldown], devices: HeatColumns, now_s: float) -> Change:
        """End what is due, forget what no longer matters, and start at most one cooldown."""
        change = Change([], [])
        for cooldown in cooldowns:
            if not cooldown.ended:
                cooldown, events = self._follow(cooldown, devices, now_s)
                change.events.extend(events)
            if now_s < cooldown.ends_s + max(cooldown.ramp_s, self.settings.min_interval_s):
                change.cooldowns.append(cooldown)
        if self.settings.automatic and (found := self._neediest(change.cooldowns, devices, now_s)):
            change.cooldowns.append(found[0])
            change.events.append(found[1])
        return change

    def start(
        self,
        cooldowns: Sequence[Cooldown],
        devices: HeatColumns,
        device_id: str,
        now_s: float,
        *,
        duration_s: float | None = None,
        share: float | None = None,
        note: str = "",
        force: bool = False,
    ) -> Change:
        """An operator's cooldown. `force` overrides the limits, and the need for a reading."""
        share = self.settings.share if share is None else share
        others = [each for each in cooldowns if each.device_id != device_id]
        if any(each.device_id == device_id and now_s < each.ends_s for each in cooldowns):
            raise CooldownRefused(f"{device_id} is cooling down already")
        measured = self._measured(devices, device_id)
        obstacle = self._obstacle(others, devices, device_id, share, now_s)
        if measured.temperature_c is None:
            obstacle = f"{device_id} is not reporting, so no effect could be measured"
        if obstacle and not force:
            raise CooldownRefused(f"{obstacle}; use force to start it all the same")
        events = [
            _effect(each, measured, "cooldown_ended")
            for each in cooldowns
            if each.device_id == device_id and not each.ended
        ]
        reason = f"an operator asked for it: {note}" if note else "an operator asked for it"
        cooldown = self._begin(device_id, measured, now_s, share, "by_operator", reason)
        if duration_s:
            cooldown = replace(cooldown, ends_s=now_s + duration_s)
        return Change([*others, cooldown], [*events, _started(cooldown, devices, {})])

    def end(
        self,
        cooldowns: Sequence[Cooldown],
        devices: HeatColumns,
        device_id: str,
        now_s: float,
    ) -> Change:
        """No limit ever stands in the way of this. The load still ramps back."""
        for cooldown in cooldowns:
            if cooldown.device_id == device_id and now_s < cooldown.ends_s:
                cut = replace(cooldown, ends_s=max(now_s, cooldown.started_s), ended=True)
                event = _effect(cut, self._measured(devices, device_id), "ended_by_operator")
                return Change([cut if each is cooldown else each for each in cooldowns], [event])
        raise CooldownRefused(f"{device_id} is not cooling down")

    def _measured(self, devices: HeatColumns, device_id: str) -> _Measured:
        row = devices.names.rows.get(device_id)
        age_s = number(devices.age_s, row)
        if age_s is None or age_s > self._placement.stale_after_s:
            return _Measured()
        mean_c = forecast(devices, self._placement).sustained_c
        values = (
            number(column, row) for column in (devices.temperature_c, mean_c, devices.power_w)
        )
        return _Measured(*(None if value is None else round(value, 1) for value in values))

    def _begin(
        self, device_id: str, at: _Measured, now_s: float, share: float, code: str, reason: str
    ) -> Cooldown:
        return Cooldown(
            device_id=device_id,
            started_s=now_s,
            ends_s=now_s + self.settings.duration_s,
            share=share,
            ramp_s=self.settings.ramp_s,
            code=code,
            reason=reason,
            start_c=at.temperature_c,
            lowest_c=at.temperature_c,
            start_mean_c=at.mean_c,
            start_power_w=at.power_w,
            depth_k=(1 - share) * self.settings.max_swing_k,
        )

    def _follow(
        self, cooldown: Cooldown, devices: HeatColumns, now_s: float
    ) -> tuple[Cooldown, list[Event]]:
        # If no server ran when it ended, today's temperature is not its effect.
        in_time = now_s - cooldown.ends_s <= self._placement.stale_after_s
        measured = self._measured(devices, cooldown.device_id) if in_time else _Measured()
        now_c = measured.temperature_c
        if now_c is not None and (cooldown.lowest_c is None or now_c < cooldown.lowest_c):
            cooldown = replace(cooldown, lowest_c=now_c)
        if now_s < cooldown.ends_s:
            return cooldown, []
        return replace(cooldown, ended=True), [_effect(cooldown, measured, "cooldown_ended")]

    def _neediest(
        self, cooldowns: Sequence[Cooldown], devices: HeatColumns, now_s: float
    ) -> tuple[Cooldown, Event] | None:
        settings = self.settings
        if _running(cooldowns, now_s) >= settings.max_at_once:
            return None
        known, names = forecast(devices, self._placement), devices.names
        rise_k = np.fmax(devices.rising_k_per_min, 0.0) * LOOK_AHEAD_MIN
        left_k = known.burst_headroom_k - rise_k
        at_risk = (devices.debt_minutes >= settings.min_debt_minutes) & (
            left_k <= settings.headroom_k
        )
        at_risk[[names.rows[c.device_id] for c in cooldowns if c.device_id in names.rows]] = False
        if not len(rows := np.flatnonzero(at_risk)):
            return None
        row = int(rows[np.lexsort((names.id_order[rows], left_k[rows]))[0]])
        device_id, headroom_k = names.ids[row], float(left_k[row])
        if self._obstacle(cooldowns, devices, device_id, settings.share, now_s):
            return None
        outlook = f"leave {headroom_k:.1f} K to throttling" if headroom_k > 0 else "throttle it"
        reason = (
            f"it has {devices.debt_minutes[row]:.0f} minutes of debt, and at "
            f"{known.sustained_c[row]:.0f} °C a long prompt is forecast to {outlook}"
        )
        at = self._measured(devices, device_id)
        cooldown = self._begin(device_id, at, now_s, settings.share, "heading_for_throttle", reason)
        if settings.share:
            cooldown = replace(cooldown, max_swing_k=settings.max_swing_k)
        return cooldown, _started(cooldown, devices, {"forecast_headroom_k": round(headroom_k, 1)})

    def _obstacle(
        self,
        cooldowns: Sequence[Cooldown],
        devices: HeatColumns,
        device_id: str,
        share: float,
        now_s: float,
    ) -> str | None:
        if _running(cooldowns, now_s) >= (limit := self.settings.max_at_once):
            return f"at most {limit} may be cooling down or ramping back at once (max_at_once)"
        shares = {each.device_id: each.share for each in cooldowns if not each.is_over(now_s)}
        shares[device_id] = share
        headroom_k, rows = forecast(devices, self._placement).headroom_k, devices.names.rows
        # One that is at its own limit cannot take up another's load.
        capacities = (headroom_k > 0).astype(float)
        for each in shares.keys() & rows.keys():
            capacities[rows[each]] = shares[each]
        # Devices that report nothing may be retired: they are neither capacity nor fleet.
        capacities = capacities[~np.isnan(headroom_k)]
        if capacities.sum() < self.settings.capacity_floor * len(capacities):
            return (
                f"it would leave {capacities.mean():.0%} of the fleet's capacity, "
                f"and the floor is {self.settings.capacity_floor:.0%} (capacity_floor)"
            )
        return None


def apply_shares(cooldowns: Sequence[Cooldown], devices: HeatColumns, now_s: float) -> None:
    """Write each cooldown's present share into its device."""
    for cooldown in cooldowns:
        if (row := devices.names.rows.get(cooldown.device_id)) is not None:
            devices.share[row] = round(cooldown.share_at(now_s, number(devices.recent_c, row)), 3)


def _running(cooldowns: Sequence[Cooldown], now_s: float) -> int:
    return sum(not each.is_over(now_s) for each in cooldowns)


def _known(**numbers: float | None) -> dict[str, float]:
    return {name: value for name, value in numbers.items() if value is not None}


def _started(cooldown: Cooldown, devices: HeatColumns, numbers: dict[str, float]) -> Event:
    load = f"{cooldown.share:.0%} of its load" if cooldown.share else "no new requests"
    planned_s = round(cooldown.ends_s - cooldown.started_s, 3)
    return Event(
        time_s=cooldown.started_s,
        kind="cooldown",
        code=cooldown.code,
        reason=f"Asking for {planned_s:.0f} s with {load}, because {cooldown.reason}.",
        device_ids=(cooldown.device_id,),
        numbers=numbers
        | _known(
            planned_s=planned_s,
            share=cooldown.share,
            start_c=cooldown.start_c,
            debt_minutes=number(devices.debt_minutes, devices.names.rows[cooldown.device_id]),
        ),
    )


def _effect(cooldown: Cooldown, end: _Measured, code: str) -> Event:
    end_c, start_w = end.temperature_c, cooldown.start_power_w
    lasted_s = round(cooldown.ends_s - cooldown.started_s, 3)
    effect, cooled_k = "its effect is unknown, for lack of readings", None
    if cooldown.start_c is not None and end_c is not None:
        cooled_k = round(cooldown.start_c - end_c, 1)
        effect = f"it went from {cooldown.start_c:.1f} to {end_c:.1f} °C"
        if start_w is not None and end.power_w is not None:
            effect += f", and from {start_w:.0f} to {end.power_w:.0f} W"
    ended = (
        "An operator ended the cooldown" if code == "ended_by_operator" else "The cooldown ended"
    )
    return Event(
        time_s=cooldown.started_s,
        kind="cooldown",
        code=code,
        reason=f"{ended} after {lasted_s:.0f} s: {effect}.",
        device_ids=(cooldown.device_id,),
        duration_s=lasted_s,
        numbers=_known(
            share=cooldown.share,
            start_c=cooldown.start_c,
            end_c=end_c,
            lowest_c=cooldown.lowest_c,
            cooled_k=cooled_k,
            start_power_w=start_w,
            end_power_w=end.power_w,
        ),
    )
