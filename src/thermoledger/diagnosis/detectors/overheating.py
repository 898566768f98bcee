"""A GPU that reached its own limit, or that was slowed for heat.

A die with no stated limit is judged by one that no GPU is designed to hold, since some cards run
at 87 °C all day without harm.
"""

import math
import re

from thermoledger.diagnosis.daily.observation import Peak, Throttled
from thermoledger.diagnosis.daily.symptoms import Symptoms
from thermoledger.diagnosis.detectors.hotspot_gap import is_large
from thermoledger.diagnosis.detectors.memory_heat import MIN_SLOWED_S, is_slowed_by_memory
from thermoledger.diagnosis.findings import Finding, evidence, threshold_share
from thermoledger.diagnosis.survey import Found, Survey
from thermoledger.model import channels
from thermoledger.model.devices import Device
from thermoledger.model.sensors import stated_limit_c
from thermoledger.model.words import duration

HOTSPOT_LIMIT_C = 110.0
# An Instinct has no edge sensor, so its junction stands for its die.
_JUNCTION_AS_DIE = re.compile(r"Instinct|MI\d{3}")
_JUNCTION_LIMIT_C = 100.0
_NEXT_STEP = "Lower its power limit for now. Check its fans or coolant flow, then its paste."


def detect(survey: Survey) -> Found:
    for row, digest in survey.digests.items():
        symptoms, device = digest.symptoms, survey.subjects[row].device
        slowed = symptoms.throttled
        least_s = MIN_SLOWED_S * threshold_share(survey.earlier[row], "overheating")
        if slowed and slowed.seconds >= least_s and not is_slowed_by_memory(slowed, device):
            yield row, _slowed_finding(slowed)
        elif symptoms.peaks and (finding := _at_limit(survey, row, symptoms)):
            yield row, finding


def _at_limit(survey: Survey, row: int, symptoms: Symptoms) -> Finding | None:
    subject = survey.subjects[row]
    device = subject.device
    limits_c = {channels.DIE: _die_limit_c(device, survey.settings.overheating_c)}
    # A hotspot that is only hot because of its gap has a finding that says more.
    if not is_large(symptoms.gaps.get(channels.HOTSPOT), survey.settings.hotspot_gap_k):
        limits_c[channels.HOTSPOT] = HOTSPOT_LIMIT_C
    for sensor, limit_c in limits_c.items():
        peak = symptoms.peaks.get(sensor)
        if peak and peak.value_c >= limit_c - survey.hold_k(row, "overheating"):
            is_stated = stated_limit_c(sensor, device.limits) is not None
            # It may be at its limit again without passing the day's peak.
            is_there_now = subject.now.get(sensor, -math.inf) >= limit_c
            last_s = subject.seen.last_s if is_there_now else peak.last_s
            return _limit_finding(sensor, peak, limit_c, is_stated, last_s)
    return None


def _die_limit_c(device: Device, unstated_c: float) -> float:
    if _JUNCTION_AS_DIE.search(device.name or ""):
        unstated_c = max(unstated_c, _JUNCTION_LIMIT_C)
    return stated_limit_c(channels.DIE, device.limits) or unstated_c


def _limit_finding(
    sensor: str, peak: Peak, limit_c: float, is_stated: bool, last_seen_s: float
) -> Finding:
    limit = "Its own limit is" if is_stated else "It states no limit, but no GPU is meant to hold"
    return Finding(
        kind="overheating",
        cause="limit",
        reason=f"Its {channels.words(sensor)} held {peak.value_c:.0f} °C. {limit} {limit_c:g} °C.",
        confidence="high" if is_stated else "medium",
        next_step=_NEXT_STEP,
        evidence=evidence(temperature_c=peak.value_c, limit_c=limit_c),
        since_s=peak.first_s,
        last_seen_s=last_seen_s,
    )


def _slowed_finding(slowed: Throttled) -> Finding:
    at = "" if slowed.die_c is None else f" at {slowed.die_c:.0f} °C"
    clock = "" if slowed.clock_mhz is None else f", down to {slowed.clock_mhz:.0f} MHz"
    return Finding(
        kind="overheating",
        cause="slowed",
        reason=f"It was slowed for heat for {duration(slowed.seconds)}{at}{clock}.",
        confidence="high",
        next_step=_NEXT_STEP,
        evidence=evidence(
            throttled_s=slowed.seconds, temperature_c=slowed.die_c, clock_mhz=slowed.clock_mhz
        ),
        since_s=slowed.first_s,
        last_seen_s=slowed.last_s,
    )
