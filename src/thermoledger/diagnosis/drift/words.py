"""Puts a drift into the words of a finding."""

import math
from dataclasses import dataclass

from thermoledger.diagnosis.findings import Confidence, Finding, evidence
from thermoledger.diagnosis.peers.places import Place

RESISTANCE_CAUSES = ("paste", "airflow", "dust")
_NEXT_STEPS = {
    "paste": "Inspect its thermal paste and the mounting of its heatsink or cold plate.",
    "airflow": "Clear the filters and heatsinks there, and check its fans or coolant flow.",
    "dust": "Clear dust from filters and heatsinks, then check the shared air or coolant flow.",
    "inlet": "Check the supply there: cooling unit, floor tiles, blanking panels or coolant.",
    "position": "Look for a blocked intake, recirculated exhaust or a new hot neighbour.",
    "unclear": "Check its intake, then its paste. A few minutes of idling a day would tell which.",
}
_AGAINST = {"near": "its neighbours", "sensor": "its inlet sensor"}


@dataclass(frozen=True, slots=True)
class Drifted:
    row: int
    cause: str
    scope: str  # a group that rose together, else what it rose against: near, sensor or nothing
    shift: float  # log of the resistance's ratio, or kelvin
    sigmas: float
    rise_k: float
    baseline_days: int
    together: int
    since_s: float


def drift_finding(drifted: Drifted, place: Place) -> Finding:
    of_resistance = drifted.cause in RESISTANCE_CAUSES
    change = math.expm1(drifted.shift) if of_resistance else None
    hotter_k = drifted.shift if change is None else change * drifted.rise_k
    return Finding(
        kind="zone_drift" if drifted.together > 1 else "cooling_drift",
        cause=drifted.cause,
        reason=_reason(drifted, place, change or 0.0, hotter_k),
        confidence=_confidence(drifted),
        next_step=_NEXT_STEPS[drifted.cause],
        evidence=evidence(
            resistance_change=change,
            hotter_k=hotter_k,
            standard_errors=drifted.sigmas,
            baseline_days=drifted.baseline_days,
            devices=drifted.together,
        ),
        since_s=drifted.since_s,
        scope=drifted.scope if drifted.together > 1 else None,
    )


def _reason(drifted: Drifted, place: Place, change: float, hotter_k: float) -> str:
    steeper = f"Its thermal resistance is up {change:.0%} ({hotter_k:.1f} K at its usual load)"
    hotter = f"It runs {hotter_k:.1f} K hotter than it did at the same power"
    if drifted.together > 1:
        shared = f"with {drifted.together - 1} other GPUs in {place.words_for(drifted.scope)}"
        return {
            "airflow": f"{steeper}, {shared} but not elsewhere: their airflow has worsened.",
            "dust": f"{steeper}, {shared}: that points to dust, or to their shared cooling.",
            "inlet": f"{hotter}, {shared} but not elsewhere: their inlet is warmer.",
        }[drifted.cause]
    if drifted.cause == "paste":
        if drifted.scope:
            return f"{steeper} against its neighbours: that points to its paste or mounting."
        return f"{steeper} on its own baseline: that points to its paste, mounting or heatsink."
    against = f"{hotter}, measured against {_AGAINST[drifted.scope]}"
    if drifted.cause == "position":
        return f"{against}, at idle as under load: its own inlet is warmer."
    return f"{against}. Its load is too steady to tell its paste from its inlet."


def _confidence(drifted: Drifted) -> Confidence:
    if drifted.cause == "unclear" or drifted.baseline_days < 5:
        return "low"
    corroborated = drifted.scope not in ("", "fleet", "sensor")
    return "high" if corroborated and drifted.sigmas >= 6 else "medium"
