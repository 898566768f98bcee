"""Whether a GPU passes its burn-in, fails it, or has not been tested hard enough to say.

The settled temperature is a range. It passes if all of it is under the limit, fails if all of it is
over, and is otherwise inconclusive. The limit, the 180 s and the ban on throttling follow `dcgmi
diag`; the share of load and the count of corrected errors are our own choice.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal

import msgspec
import numpy as np

from thermoledger.control.figures import DeviceFigures
from thermoledger.diagnosis.findings import brief
from thermoledger.diagnosis.kinds import FINDING_KINDS
from thermoledger.diagnosis.thermal.comparison import Cooling
from thermoledger.diagnosis.thermal.grid import Mask
from thermoledger.measure.run_fit import RANGE_ERRORS, Estimate, RunFit
from thermoledger.measure.runs import Run
from thermoledger.model import channels
from thermoledger.model.devices import Device
from thermoledger.model.sensors import limit_c, stated_limit_c
from thermoledger.model.series import Floats
from thermoledger.model.settings import Section
from thermoledger.model.words import duration

Verdict = Literal["fail", "inconclusive", "pass"]
WORST_FIRST: tuple[Verdict, ...] = "fail", "inconclusive", "pass"
InletBasis = Literal["given", "measured", "fitted", "unknown"]

# ASHRAE's recommended range of inlet temperatures.
COLDEST_USUAL_INLET_C, WARMEST_USUAL_INLET_C = 18.0, 27.0
_COLDEST_BELIEVED_INLET_C = 5.0
# For logs that name the GPU and state no power limit.
_BOARD_POWER_W = {"NVIDIA H100 80GB HBM3": 700.0, "NVIDIA H200": 700.0}
_LOADED_SHARE_OF_TOP = 0.8
_LONGEST_LULL_S = 10.0
_MIN_BUSY_PCT = 80.0
_MIN_RISE_K = 15.0
_MAX_STILL_TO_RISE_K = 3.0
# These findings are about the workload or the calendar, not about the hardware.
_NOT_FAULTS = "fatigue_budget", "maintenance_due", "latency_drift", "zone_drift"
_UNCORRECTED = (
    channels.ECC_UNCORRECTED,
    channels.ROWS_REMAPPED_UNCORRECTABLE,
    channels.NVLINK_RECOVERY,
)

_Celsius = Annotated[float, msgspec.Meta(ge=-40, le=150)]
_Count = Annotated[float, msgspec.Meta(ge=0, le=1e12)]


class Criteria(Section, frozen=True):
    """The [accept] section."""

    design_inlet_c: _Celsius = WARMEST_USUAL_INLET_C
    inlet_c: _Celsius | None = None  # during the run, where no sensor read it
    limit_c: _Celsius | None = None  # by default the GPU's own
    full_power_w: Annotated[float, msgspec.Meta(gt=0, le=20_000)] | None = None
    min_load_share: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.75
    min_loaded_s: _Count = 180.0
    max_throttled_s: _Count = 0.0
    max_corrected_errors: _Count = 100.0


class Check(msgspec.Struct, frozen=True):
    name: str
    verdict: Verdict
    reason: str


class Heat(msgspec.Struct, frozen=True, kw_only=True):
    """How hard a GPU was run, and where it would settle at full power and the design inlet."""

    loaded_s: float
    loaded_w: float
    loaded_c: float  # towards the end of the load
    still_to_rise_k: float
    full_power_w: float
    is_full_power_known: bool
    inlet_c: float | None
    inlet_basis: InletBasis
    settled_c: float
    settled_range_c: tuple[float, float]
    limit_c: float


class Acceptance(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    host: str | None
    index: int | None
    name: str | None
    verdict: Verdict
    reason: str
    checks: list[Check]
    not_checked: list[str]  # what its readings do not show
    heat: Heat | None
    peer_offset_k: float | None
    slot_offset_k: float | None
    cooling: Cooling | None  # for `compare`


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=WORST_FIRST.index, default="inconclusive")


def accept(
    run: Run, figures: DeviceFigures, criteria: Criteria, others: Sequence[Check] = ()
) -> Acceptance:
    """`figures` cover the same readings. `others` are checks made elsewhere, as by the burn-in."""
    device, peers = run.device, figures.diagnosis.peers if figures.diagnosis else None
    heat = _heat(run, run.fit, criteria) if run.fit else None
    checks = [*others, *_faults(figures), *_throttling(figures, criteria)]
    checks += _errors(figures, criteria)
    if run.fit and heat:
        checks += [_load(run, run.fit, heat, criteria), _temperature(heat, criteria)]
    else:
        reason = "There are too few readings of its temperature and power. Log both every second."
        checks.append(Check("load", "inconclusive", reason))
    verdict = worst(check.verdict for check in checks)
    deciding = [check.reason for check in checks if check.verdict == verdict]
    return Acceptance(
        id=device.id,
        host=device.host,
        index=device.index,
        name=device.name,
        verdict=verdict,
        reason=deciding[-1] if verdict == "pass" else deciding[0],
        checks=checks,
        not_checked=_not_checked(figures),
        heat=heat,
        peer_offset_k=peers.offset_k if peers else None,
        slot_offset_k=peers.slot_offset_k if peers else None,
        cooling=run.cooling(),
    )


def _loaded_rows(fit: RunFit) -> Mask:
    """Near the highest power that it held for a twentieth of the run, or for five minutes."""
    top_share = min(0.05, 300 / fit.grid.covered_s)
    return np.asarray(fit.power_w >= _LOADED_SHARE_OF_TOP * np.quantile(fit.power_w, 1 - top_share))


def _end_of_longest_load(time_s: Floats, loaded: Mask, row_s: float) -> Mask:
    """The last quarter of it, which is as near to settled as the run came."""
    rows = np.flatnonzero(loaded)
    breaks = np.flatnonzero(np.diff(time_s[rows]) > _LONGEST_LULL_S + row_s) + 1
    longest = max(reversed(np.split(rows, breaks)), key=len)
    return np.isin(np.arange(len(loaded)), longest[len(longest) * 3 // 4 :])


def _heat(run: Run, fit: RunFit, criteria: Criteria) -> Heat:
    loaded = _loaded_rows(fit)
    last = _end_of_longest_load(fit.grid.time_s, loaded, fit.grid.row_s)
    loaded_w, loaded_c = float(np.median(fit.power_w[last])), float(fit.grid.die_c[last].mean())
    stated_w = criteria.full_power_w or _stated_power_w(run.device)
    full_w = stated_w or loaded_w
    settled = fit.settled_c(full_w, last)
    inlet_c, basis, warmer = _to_design_inlet(run, fit, fit.grid.time_s[last], criteria)
    at_design = Estimate(settled.value + warmer.value, math.hypot(settled.error, warmer.error))
    return Heat(
        loaded_s=round(fit.grid.row_s * float(loaded.sum()), 1),
        loaded_w=round(loaded_w, 1),
        loaded_c=round(loaded_c, 1),
        still_to_rise_k=round(fit.still_to_rise_k(last), 1),
        full_power_w=brief(full_w),
        is_full_power_known=stated_w is not None,
        inlet_c=None if inlet_c is None else round(inlet_c, 1),
        inlet_basis=basis,
        settled_c=round(at_design.value, 1),
        settled_range_c=(round(at_design.low, 1), round(at_design.high, 1)),
        limit_c=criteria.limit_c or limit_c(channels.DIE, run.device.limits),
    )


def _stated_power_w(device: Device) -> float | None:
    return device.limits.power_limit_w or _BOARD_POWER_W.get(device.name or "")


def _to_design_inlet(
    run: Run, fit: RunFit, time_s: Floats, criteria: Criteria
) -> tuple[float | None, InletBasis, Estimate]:
    """The run's inlet, how it is known, and how much warmer the design inlet is."""
    design_c = criteria.design_inlet_c
    if criteria.inlet_c is not None:
        return criteria.inlet_c, "given", Estimate(design_c - criteria.inlet_c, 0.0)
    if (measured_c := run.inlet_c(time_s)) is not None:
        return measured_c, "measured", Estimate(design_c - measured_c, 0.0)
    # The fitted room includes what warms the air on its way to the die, so it is an upper bound.
    room, usual_c = fit.room_c, (COLDEST_USUAL_INLET_C, WARMEST_USUAL_INLET_C)
    if room and _COLDEST_BELIEVED_INLET_C <= room.value <= WARMEST_USUAL_INLET_C:
        return room.value, "fitted", Estimate(design_c - room.value, room.error)
    spread_k = (usual_c[1] - usual_c[0]) / 2
    return None, "unknown", Estimate(design_c - usual_c[0] - spread_k, spread_k / RANGE_ERRORS)


def _load(run: Run, fit: RunFit, heat: Heat, criteria: Criteria) -> Check:
    ran = f"{duration(heat.loaded_s)} at {heat.loaded_w:.0f} W"
    needed_w = criteria.min_load_share * heat.full_power_w
    advice = None
    if heat.loaded_w < needed_w:
        advice = (
            f"The load was too light: {heat.loaded_w:.0f} W of {heat.full_power_w:.0f}. "
            f"Run one that draws {needed_w:.0f} W or more, such as gpu_burn."
        )
    elif not heat.is_full_power_known and not _looks_busy(run, fit):
        advice = (
            f"Nothing shows that {heat.loaded_w:.0f} W is a full load. Run a burn-in such as "
            "gpu_burn, starting from idle, or give the GPU's power limit with --power."
        )
    elif heat.loaded_s < criteria.min_loaded_s:
        advice = (
            f"The run was too short: {ran}. Load it for {duration(criteria.min_loaded_s)} or more."
        )
    elif heat.still_to_rise_k > _MAX_STILL_TO_RISE_K:
        advice = (
            f"After {ran} it had about {heat.still_to_rise_k:.0f} K still to rise. "
            f"Load it for {duration(3 * heat.loaded_s)} without a break."
        )
    return Check("load", "inconclusive" if advice else "pass", advice or f"It ran {ran}.")


def _looks_busy(run: Run, fit: RunFit) -> bool:
    loaded = _loaded_rows(fit)
    busy_pct = run.mean(channels.UTILIZATION_PCT, fit.grid.time_s[loaded])
    if busy_pct is not None:
        return busy_pct >= _MIN_BUSY_PCT
    rise_k = fit.grid.die_c[loaded].mean() - fit.grid.die_c.min()
    return bool(rise_k >= _MIN_RISE_K and fit.power_w[loaded].mean() >= 2 * fit.power_w.min())


def _temperature(heat: Heat, criteria: Criteria) -> Check:
    low_c, high_c = heat.settled_range_c
    settles = (
        f"At {heat.full_power_w:.0f} W and an inlet of {criteria.design_inlet_c:g} °C it settles "
        f"at an estimated {heat.settled_c:.0f} °C ({low_c:.0f} to {high_c:.0f})"
    )
    if high_c < heat.limit_c:
        return Check("temperature", "pass", f"{settles}, under its limit of {heat.limit_c:g}.")
    if low_c > heat.limit_c:
        return Check("temperature", "fail", f"{settles}, over its limit of {heat.limit_c:g}.")
    advice = "Run longer, at full power."
    if heat.inlet_basis in ("unknown", "fitted"):
        advice = "Give the room's temperature with --inlet, or run longer at full power."
    reason = f"{settles}, too near its limit of {heat.limit_c:g} to tell. {advice}"
    return Check("temperature", "inconclusive", reason)


def _faults(figures: DeviceFigures) -> list[Check]:
    """Diagnosis judges peers, slots, the gaps between sensors, fans and lost GPUs."""
    return [
        Check(finding.kind, "fail", f"{FINDING_KINDS[finding.kind].title}: {finding.reason}")
        for finding in figures.findings
        if finding.kind not in _NOT_FAULTS
    ]


def _throttling(figures: DeviceFigures, criteria: Criteria) -> list[Check]:
    throttled_s = figures.period.thermal_throttle_s
    if throttled_s is None:
        return []
    if throttled_s > criteria.max_throttled_s:
        return [Check("throttling", "fail", f"It throttled for heat for {duration(throttled_s)}.")]
    within = f"throttled for {duration(throttled_s)}, which is allowed"
    return [Check("throttling", "pass", f"It {within if throttled_s else 'never throttled'}.")]


def _errors(figures: DeviceFigures, criteria: Criteria) -> list[Check]:
    counts = {name: n for name, n in figures.period.errors.items() if "/" not in name}
    too_many = [
        f"{count:,} {channels.words(name)}"
        for name, count in counts.items()
        if count > (0 if name in _UNCORRECTED else criteria.max_corrected_errors)
    ]
    if too_many:
        return [Check("errors", "fail", f"It counted {', '.join(too_many)} during the run.")]
    return [Check("errors", "pass", "Its error counters stayed within bounds.")] if counts else []


def _not_checked(figures: DeviceFigures) -> list[str]:
    period, peers = figures.period, figures.diagnosis.peers if figures.diagnosis else None
    seen = {
        "its own temperature limit": stated_limit_c(channels.DIE, figures.device.limits),
        "throttling": period.thermal_throttle_s,
        "errors": period.errors or None,
        "the hotspot": period.sensors.get(channels.HOTSPOT),
        "memory": period.sensors.get(channels.MEMORY),
        "peers": peers,
        "the same slot elsewhere": peers.slot_offset_k if peers else None,
    }
    return [name for name, value in seen.items() if value is None]
