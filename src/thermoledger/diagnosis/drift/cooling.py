"""Whose cooling has worsened, and why.

                 alone                   with its neighbours     everywhere
    resistance   paste or mounting       a zone's airflow        dust
    inlet        its own air or coolant  a zone's inlet          the room: no finding

A change of workload, a slower fan or another room temperature is allowed for first.

A rise must last two days and stand clear of its own noise. Fans hide part of a fault, so a smaller
rise counts for a group, or for a GPU that is also hotter than its neighbours. A rise against
neighbours counts only if the GPU's own readings show most of it, and is reported no larger than
they show.

Readings ten minutes or more apart mix the room's daily swing into the slope. The slope must then
rise by 13% for five days, and the GPU must run hotter by 2 K and by half of what the slope implies.
Daily means and a steady load give only a level. A higher level alone is `unclear`, and needs
neighbours or an inlet sensor to be believed.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from thermoledger.diagnosis.drift.change import MIN_BASELINE_DAYS, Days, mean_over
from thermoledger.diagnosis.drift.table import (
    MIN_GROUP,
    DriftTable,
    RiseTest,
    Surroundings,
    View,
    own,
)
from thermoledger.diagnosis.drift.trend import BASELINE_DAYS, Trend
from thermoledger.diagnosis.drift.words import RESISTANCE_CAUSES, Drifted, drift_finding
from thermoledger.diagnosis.findings import HOLD_SHARE, Finding, brief
from thermoledger.diagnosis.peers.places import SCOPES, Place
from thermoledger.diagnosis.settings import DiagnosisSettings
from thermoledger.diagnosis.thermal.grid import Mask
from thermoledger.model.series import Floats

# A group's median is quieter than one device, and fans hide more of a loss of airflow.
GROUP_THRESHOLD_SHARE = 0.6
RELIEF_IF_HOTTER = 0.25
RELIEF_IF_CONFIRMED = 0.45
UNMISTAKABLE_SIGMAS = 5.0
GROUP_SHARE_RISING = 0.7
LONE_INLET_FACTOR = 1.5
# A true rise in resistance also makes the device hotter, by at least this share of what it implies.
MIN_SHARE_HOTTER = 0.3
# A GPU's own readings must show this share of a rise that is measured against other GPUs.
MIN_SHARE_OWN = 0.6


class Drift(msgspec.Struct, frozen=True):
    """The last two days against the baseline, whether or not that amounts to a finding."""

    resistance_change: float | None
    level_change_k: float
    baseline_days: int
    explained_by: str | None  # fan_speed, workload or room


def find_drift(
    places: Sequence[Place],
    trends: Sequence[Trend],
    surroundings: Sequence[Surroundings],
    settings: DiagnosisSettings,
    earlier: Sequence[Sequence[Finding]],
) -> list[tuple[Drift | None, list[Finding]]]:
    """Each device's drift and findings, in the order given. `earlier` has its open findings."""
    if not any(len(trend.days) - trend.start > MIN_BASELINE_DAYS for trend in trends):
        return [(None, []) for _ in trends]
    shares = (
        _threshold_shares(earlier, of_resistance=True),
        _threshold_shares(earlier, of_resistance=False),
    )
    table = DriftTable(places, trends, surroundings, *shares)
    gain = table.test_gain(settings.drift_share, own)
    inlet = table.test_level(table.inlet_k, settings.inlet_drift_k, own)
    found, steeper_groups = _resistance_drifts(table, gain, settings)
    steeper = {drifted.row for drifted in found} | set(np.flatnonzero(steeper_groups).tolist())
    found += [d for d in _inlet_drifts(table, inlet, settings) if d.row not in steeper]
    findings: list[list[Finding]] = [[] for _ in trends]
    for drifted in found:
        findings[drifted.row].append(drift_finding(drifted, places[drifted.row]))
    blamed = {drifted.row for drifted in found}
    return list(zip(_drifts(table, gain, inlet, blamed, settings), findings, strict=True))


def _threshold_shares(earlier: Sequence[Sequence[Finding]], *, of_resistance: bool) -> Floats:
    def is_open(findings: Sequence[Finding]) -> bool:
        causes = (f.cause for f in findings if f.kind in ("cooling_drift", "zone_drift"))
        return any((cause in RESISTANCE_CAUSES) == of_resistance for cause in causes)

    return np.array([HOLD_SHARE if is_open(findings) else 1.0 for findings in earlier])


def _resistance_drifts(
    table: DriftTable, absolute: RiseTest, settings: DiagnosisSettings
) -> tuple[list[Drifted], Mask]:
    least, share = settings.drift_share, table.gain_share

    def test(group: View, against: View) -> RiseTest:
        tested = table.test_gain(least * GROUP_THRESHOLD_SHARE, group, against)
        # Under fans, lost airflow shows partly as slope and partly as level. Both together count.
        hotter_k = tested.change_in(group(table.level_k) - against(table.level_k))
        also_hotter = hotter_k >= share * GROUP_THRESHOLD_SHARE * settings.inlet_drift_k
        return replace(tested, needed=tested.needed - also_hotter * least * RELIEF_IF_HOTTER)

    found, in_rising_group = _shared(table, test, table.gain, "airflow")
    near = table.test_gain(least, own, table.neighbours)
    hotter_k = near.change_in(table.level_k - table.neighbours(table.level_k))
    is_hotter = hotter_k >= share * MIN_SHARE_HOTTER * near.rise.shift * table.rise_k
    # Strong fans hide half of a rise from the slope. A higher level then confirms the slope.
    confirmed = hotter_k >= share * np.maximum(least * table.rise_k, settings.inlet_drift_k / 2)
    near = replace(near, needed=near.needed - confirmed * least * RELIEF_IF_CONFIRMED)
    unmistakable = absolute.rise.sigmas >= share * UNMISTAKABLE_SIGMAS
    absolute = replace(absolute, needed=absolute.needed - unmistakable * least * RELIEF_IF_HOTTER)
    stands_out = (
        near.passes
        & is_hotter
        & (absolute.rise.shift > share * np.maximum(near.needed, near.rise.shift) / 3)
    )
    # With no neighbours, or with so many bad ones that the median moved, its own past must do.
    unopposed = np.isnan(near.rise.shift) | (near.moving & is_hotter)
    on_its_own = absolute.passes & unopposed & ~in_rising_group & ~stands_out
    found += _describe(table, near, stands_out, "paste", "near")
    return found + _describe(table, absolute, on_its_own, "paste", ""), in_rising_group


def _inlet_drifts(
    table: DriftTable, absolute: RiseTest, settings: DiagnosisSettings
) -> list[Drifted]:
    of_groups = partial(table.test_level, table.level_k, settings.inlet_drift_k)
    found, _ = _shared(table, of_groups, table.level_k, "inlet")
    of_one = partial(
        table.test_level, table.inlet_k, LONE_INLET_FACTOR * settings.inlet_drift_k, own
    )
    near, sensed = of_one(table.neighbours), of_one(lambda _: table.sensor_c)
    alone = np.isnan(near.rise.shift)
    for tested, able, scope in ((near, ~alone, "near"), (sensed, alone, "sensor")):
        # A neighbour that got cooler is no evidence, so its own level must have risen too.
        least_k = tested.share * MIN_SHARE_OWN * np.maximum(tested.rise.shift, tested.needed)
        passed = (
            able & tested.passes & absolute.moving & (tested.change_in(table.level_k) >= least_k)
        )
        # At a steady load, a warmer inlet and a higher resistance look the same.
        told = (tested.rise.recent & np.isfinite(tested.days.pack(table.gain))).sum(axis=1) >= 2
        found += _describe(table, tested, passed & told, "position", scope)
        found += _describe(table, tested, passed & ~told, "unclear", scope)
    return found


def _shared(
    table: DriftTable, test: Callable[[View, View], RiseTest], values: Floats, cause: str
) -> tuple[list[Drifted], Mask]:
    """Finds the groups that rose together, widest first, and marks members of rising groups."""
    found: list[Drifted] = []
    claimed, suspected = np.zeros((2, len(values)), bool)
    for scope in reversed(SCOPES):
        groups = [np.array(rows) for rows in table.groups[scope] if len(rows) >= MIN_GROUP]
        everywhere = scope == "fleet"
        if not groups or (everywhere and cause == "inlet"):
            continue
        against = np.zeros_like if everywhere else table.outside(scope)
        tested = test(table.within(scope), against)
        # Rising against the others is not enough: they may have been cleaned, or cooled.
        least = tested.share * np.maximum(tested.needed / 4, tested.rise.shift / 3)
        worse = tested.change_in(table.within(scope)(values)) > least
        shift = tested.change_in(values - against(values))
        rising = tested.moving & worse & (shift >= tested.share * tested.rise.shift / 3)
        rising &= tested.change_in(values) > 0
        passing, members = tested.passes & rising, np.zeros_like(claimed)
        together = np.ones(len(values), np.intp)
        for rows in (rows[np.isfinite(shift[rows])] for rows in groups):
            if (
                len(rows) >= MIN_GROUP
                and rising[rows].mean() >= GROUP_SHARE_RISING * tested.share[rows].mean()
            ):
                suspected[rows] = True
                if passing[rows].mean() >= 0.5:
                    members[rows], together[rows] = rising[rows], rising[rows].sum()
        name = "dust" if everywhere else cause
        found += _describe(table, tested, members & ~claimed, name, scope, together.tolist())
        claimed |= members
    return found, suspected


def _describe(
    table: DriftTable,
    tested: RiseTest,
    chosen: Mask,
    cause: str,
    scope: str,
    together: Sequence[int] = (),
) -> list[Drifted]:
    rise, shift = tested.rise, tested.rise.shift
    if cause not in RESISTANCE_CAUSES:  # never more than its own readings show
        shift = np.fmin(shift, tested.change_in(table.level_k))
    return [
        Drifted(
            row=row,
            cause=cause,
            scope=scope,
            shift=float(shift[row]),
            sigmas=float(rise.sigmas[row]),
            rise_k=float(table.rise_k[row]),
            baseline_days=int(rise.baseline[row].sum()),
            together=together[row] if together else 1,
            since_s=_onset_s(table, tested, row),
        )
        for row in np.flatnonzero(chosen).tolist()
    ]


def _onset_s(table: DriftTable, tested: RiseTest, row: int) -> float:
    """The first of the latest run of raised days."""
    values, columns = tested.values[row], tested.days.columns[row]
    calm_below = values[columns[tested.rise.baseline[row]]].mean() + tested.rise.shift[row] / 2
    trend = table.trends[row]
    on_its_days = values[table.days.searchsorted(trend.days)]
    known = np.flatnonzero(np.isfinite(on_its_days))
    last_calm = np.flatnonzero(on_its_days[known] < calm_below)[-1]
    return float(trend.time_s[known[min(last_calm + 1, len(known) - 1)]])


def _drifts(
    table: DriftTable,
    gain: RiseTest,
    inlet: RiseTest,
    blamed: set[int],
    settings: DiagnosisSettings,
) -> list[Drift | None]:
    days = table.level_days
    gains, level_k = np.expm1(_latest(table.gain_days, table.gain)), _latest(days, table.level_k)
    changed = (gains >= settings.drift_share) | (level_k >= settings.inlet_drift_k)
    explanations = {
        "fan_speed": table.fan_drop(inlet.rise, days) > 0.1,
        "workload": abs(_latest(days, table.load)) > 0.3,
        "room": abs(_latest(days, table.inlet_k)) >= settings.inlet_drift_k,
    }
    drifts: list[Drift | None] = [None] * len(gains)
    for row in np.flatnonzero(np.isfinite(inlet.rise.shift) & np.isfinite(level_k)).tolist():
        reasons = [name for name, holds in explanations.items() if holds[row] and changed[row]]
        drifts[row] = Drift(
            resistance_change=brief(gains[row]) if np.isfinite(gain.rise.shift[row]) else None,
            level_change_k=round(float(level_k[row]), 1),
            baseline_days=min(int(days.count[row, 0]) - 2, BASELINE_DAYS),
            explained_by=reasons[0] if reasons and row not in blamed else None,
        )
    return drifts


def _latest(days: Days, values: Floats) -> Floats:
    packed, before = days.pack(values), days.count - 2
    baseline = days.slot < before.clip(max=BASELINE_DAYS)
    return mean_over(packed, days.slot >= before) - mean_over(packed, baseline)
