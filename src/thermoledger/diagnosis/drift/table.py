"""Every device's trend on one axis of days, and tests of a rise against chosen references."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from thermoledger.diagnosis.drift.change import SIGMAS, Days, Rise, find_rise, low_median, mean_over
from thermoledger.diagnosis.drift.trend import Trend
from thermoledger.diagnosis.peers.places import SCOPES, Place, groups_in
from thermoledger.diagnosis.thermal.grid import Mask
from thermoledger.model.series import Floats

MIN_GROUP = 3
GAIN_NOISE = 0.008
LEVEL_NOISE_K = 0.3
GROUP_NOISE_SHARE = 0.6
# Fans that follow the temperature slow down in a cooler room, and saturate in a warmer one.
GAIN_PER_K_COOLER = 0.007
GAIN_PER_K_WARMER = 0.002
GAIN_PER_FAN = 0.6
# A group's low threshold has no slack, so the room and a lighter load are allowed for in full.
GROUP_GAIN_PER_K_COOLER = 0.012
GAIN_PER_LIGHTER_LOAD = 0.05
LEVEL_OF_LOST_AIRFLOW_K = 2.0  # behind fans, it looks partly like a warmer room
GAIN_IF_COARSE = 0.08  # hourly means hide how the load was spread within each hour
COARSE_DAYS, COARSE_HOTTER_K = 5, 2.0
_LEAVE_ONE_OUT_GROUPS = 16

# Maps figures by (device, day) to others of the same shape.
View = Callable[[Floats], Floats]


@dataclass(frozen=True, slots=True)
class Surroundings:
    """What sensors beside a device read, by day."""

    inlet_c: Mapping[int, float]
    fan: Mapping[int, float]


@dataclass(frozen=True, slots=True)
class RiseTest:
    """A measured rise and the size that it must reach, by device."""

    rise: Rise
    needed: Floats  # the shift that counts, after allowances
    days: Days
    values: Floats  # what was tested, by (device, day)
    share: Floats  # of each threshold that must be reached: under 1 where the finding is open

    @property
    def moving(self) -> Mask:
        return (self.rise.shift >= self.share * self.needed / 2) & (self.rise.lasting > 0)

    @property
    def passes(self) -> Mask:
        rise, needed, sigmas = self.rise, self.share * self.needed, self.share * SIGMAS
        return (rise.shift >= needed) & (rise.sigmas >= sigmas) & (rise.lasting >= needed / 2)

    def change_in(self, values: Floats) -> Floats:
        """How another figure moved between the same days."""
        return self.rise.change_in(self.days.pack(values))


def own(values: Floats) -> Floats:
    return values


class DriftTable:
    """The fleet's trends side by side. Figures are by (device, day), with NaN for unknown."""

    def __init__(
        self,
        places: Sequence[Place],
        trends: Sequence[Trend],
        surroundings: Sequence[Surroundings],
        gain_share: Floats,
        level_share: Floats,
    ) -> None:
        """The shares are each device's hysteresis, for its resistance and for its level."""
        self.gain_share, self.level_share = gain_share, level_share
        days = np.array(sorted({day for trend in trends for day in trend.days.tolist()}))
        # Single precision halves the memory that a large fleet takes.
        table: Floats = np.full((9, len(trends), len(days)), np.nan, np.float32)
        self.current = np.zeros(table.shape[1:], bool)
        for row, (t, around) in enumerate(zip(trends, surroundings, strict=True)):
            columns = days.searchsorted(t.days)
            figures = (t.gain, t.level_k, t.inlet_k, t.fan, t.load, *t.uncertainty.T)
            table[:7, row, columns] = figures
            for plane, by_day in ((7, around.inlet_c), (8, around.fan)):
                if by_day:
                    table[plane, row, columns] = [by_day.get(d, np.nan) for d in t.days.tolist()]
            self.current[row, columns[t.start :]] = True
        self.gain, self.level_k, self.inlet_k, self._fan, self.load = table[:5]
        self._uncertainties, self.sensor_c = table[5:7], table[7]
        self._host_fan = np.log(table[8].clip(min=1), out=table[8])
        self.days, self.trends = days, trends
        self.rise_k = np.array([trend.rise_k for trend in trends])
        self._is_coarse = np.array([trend.is_coarse for trend in trends])
        self._has_fans = bool(np.isfinite(self._fan).any() or np.isfinite(self._host_fan).any())
        self.gain_days = Days(self.current & np.isfinite(self.gain))
        self.level_days = Days(self.current & np.isfinite(self.level_k))
        self.groups = {scope: groups_in(scope, places, range(len(places))) for scope in SCOPES}

    def neighbours(self, values: Floats) -> Floats:
        """For each device, the median of its narrowest group that is large enough."""
        reference = np.full_like(values, np.nan)
        waiting = set(range(len(values)))
        for scope in SCOPES:
            for rows in self.groups[scope]:
                if len(rows) >= MIN_GROUP and (served := list(waiting.intersection(rows))):
                    reference[served] = low_median(values[rows], MIN_GROUP)
                    waiting.difference_update(served)
        return reference

    def within(self, scope: str) -> View:
        """For each device, the median of its group."""

        def view(values: Floats) -> Floats:
            found = np.full_like(values, np.nan)
            for rows in self.groups[scope]:
                if len(rows) >= MIN_GROUP:
                    found[rows] = low_median(values[rows], MIN_GROUP)
            return found

        return view

    def outside(self, scope: str) -> View:
        """For each device, the median of the other groups' medians."""
        groups = self.groups[scope]
        placed = {row for rows in groups for row in rows}
        rest = [row for row in range(len(self.gain)) if row not in placed]

        def view(values: Floats) -> Floats:
            medians = np.array([low_median(values[rows]) for rows in (*groups, rest) if rows])
            found, overall = np.full_like(values, np.nan), low_median(medians)
            for number, rows in enumerate(groups if len(medians) > 1 else ()):
                few = len(medians) <= _LEAVE_ONE_OUT_GROUPS
                found[rows] = low_median(np.delete(medians, number, axis=0)) if few else overall
            return found

        return view

    def test_gain(self, least: float, subject: View, against: View = np.zeros_like) -> RiseTest:
        """Whether the resistance has risen by the share `least`, beyond room and fans."""
        days, gain = self.gain_days, subject(self.gain) - against(self.gain)
        uncertainties = [days.pack(subject(uncertainty)) for uncertainty in self._uncertainties]
        noise = GAIN_NOISE * (1 if subject is own else GROUP_NOISE_SHARE)
        rise = find_rise(days.pack(gain), days, uncertainties, noise, least)
        room_k = days.pack(subject(self.inlet_k) - against(self.inlet_k))
        warmer_k = np.nan_to_num(rise.change_in(room_k))
        per_k_cooler = GAIN_PER_K_COOLER if subject is own else GROUP_GAIN_PER_K_COOLER
        beyond_fault_k = warmer_k if subject is own else warmer_k - LEVEL_OF_LOST_AIRFLOW_K
        for_room = np.maximum(-warmer_k * per_k_cooler, beyond_fault_k * GAIN_PER_K_WARMER).clip(
            min=0
        )
        allowance = np.maximum(for_room, GAIN_PER_FAN * self.fan_drop(rise, days, subject))
        allowance += GAIN_IF_COARSE * self._is_coarse
        if subject is not own:
            lighter = -rise.change_in(days.pack(subject(self.load) - against(self.load)))
            allowance += GAIN_PER_LIGHTER_LOAD * np.nan_to_num(lighter).clip(min=0)
        needed = np.log1p(least) + allowance
        if self._is_coarse.any():
            needed[self._is_coarse & ~self._is_confirmed(rise, days, subject, gain, needed)] = (
                np.inf
            )
        return RiseTest(rise, needed, days, gain, self.gain_share)

    def _is_confirmed(
        self, rise: Rise, days: Days, subject: View, gain: Floats, needed: Floats
    ) -> Mask:
        """A slope from coarse readings counts if it lasts, and those days are hotter to match."""
        latest = np.where(days.slot >= days.count - COARSE_DAYS, days.pack(gain), np.inf)
        lasting = np.fmin.reduce(latest, axis=1) - mean_over(days.pack(gain), rise.baseline)
        hotter_k = rise.change_in(days.pack(subject(self.level_k)))
        implied_k = np.expm1(rise.shift) * self.rise_k
        share, least_k = self.gain_share, np.maximum(COARSE_HOTTER_K, implied_k / 2)
        return np.asarray((lasting >= share * needed / 2) & (hotter_k >= share * least_k))

    def test_level(
        self, values_k: Floats, least_k: float, subject: View, against: View = np.zeros_like
    ) -> RiseTest:
        days, inlet_k = self.level_days, subject(values_k) - against(values_k)
        uncertainties = [
            days.pack(subject(uncertainty)) * self.rise_k[:, None]
            for uncertainty in self._uncertainties
        ]
        rise = find_rise(days.pack(inlet_k), days, uncertainties, LEVEL_NOISE_K, least_k)
        # Fans never slow down because an inlet is warmer, so any drop is the better explanation.
        for_fan_k = GAIN_PER_FAN * self.fan_drop(rise, days, subject) * self.rise_k
        return RiseTest(rise, least_k + for_fan_k, days, inlet_k, self.level_share)

    def fan_drop(self, rise: Rise, days: Days, subject: View = own) -> Floats:
        """How much slower its fans turn, as a log ratio; 0 if they are faster or unknown."""
        if not self._has_fans:
            return np.zeros(len(self.gain))
        its_own, chassis, load = (
            np.nan_to_num(-rise.change_in(days.pack(subject(values)))).clip(min=0)
            for values in (self._fan, self._host_fan, self.load)
        )
        return np.asarray(np.maximum(its_own, chassis - load))  # chassis fans follow the load too
