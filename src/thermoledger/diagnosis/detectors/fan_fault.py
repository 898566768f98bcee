"""A GPU that is hot while its own fan stands still, does not speed up, or has slowed down.

A GPU that reports a speed of 0 is taken to be passive or water-cooled, unless its fan once turned
or it becomes very hot.
"""

from thermoledger.diagnosis.daily.symptoms import FanTrend, Symptoms
from thermoledger.diagnosis.findings import Finding, evidence
from thermoledger.diagnosis.survey import Found, Survey
from thermoledger.model import channels

# No fan curve idles at the first, and every one is near full speed at the second.
WARM_C, HOT_C = 78.0, 90.0
SLOW_SHARE = 0.6  # of its speed when it was no hotter
_STUCK_RISE = 1.2
# For each measure: its unit, the speed that is standing still, and the most that is still low.
_SPEEDS = {channels.FAN_RPM: (" rpm", 100.0, 1500.0), channels.FAN_PCT: ("%", 2.0, 50.0)}
_LOW_WITHOUT_CHANGE = 0.8  # of a low speed, for a fan that was never seen on a cooler die
_NEXT_STEP = (
    "Stop its work. Check that the fan turns freely and is plugged in, and that no tool "
    "has fixed its speed."
)


def detect(survey: Survey) -> Found:
    for row, digest in survey.digests.items():
        symptoms = digest.symptoms
        for name in (name for name in _SPEEDS if name in symptoms.fans):
            if cause := _cause(name, symptoms, survey.hold_k(row, "fan_fault")):
                yield row, _finding(cause, symptoms.fans[name], name)
                break


def _cause(name: str, symptoms: Symptoms, hold_k: float) -> str | None:
    _, still, low = _SPEEDS[name]
    fan, usual = symptoms.fans[name].latest, symptoms.fans[name].usual or 0.0
    if fan.hot_c < WARM_C - hold_k:
        return None
    is_hot = fan.hot_c >= HOT_C - hold_k or symptoms.throttled is not None
    slack = 1.1 if hold_k else 1.0
    if fan.hot <= still:
        # Passive and water-cooled cards always report 0, so there must be more to go on.
        duty = symptoms.fans.get(channels.FAN_PCT)
        is_driven = duty is not None and duty.latest.hot > _SPEEDS[channels.FAN_PCT][2]
        return "stopped" if usual > still or is_driven or fan.hot_c >= HOT_C - hold_k else None
    if fan.hot <= slack * SLOW_SHARE * usual:
        return "slow"
    highest = _LOW_WITHOUT_CHANGE * low if fan.cool is None else min(low, _STUCK_RISE * fan.cool)
    return "stuck" if is_hot and fan.hot <= slack * highest else None


def _finding(cause: str, trend: FanTrend, name: str) -> Finding:
    fan, unit = trend.latest, _SPEEDS[name][0]
    state = {
        "stopped": "stands still",
        "stuck": f"stays at {fan.hot:.0f}{unit}",
        "slow": f"turns at {fan.hot:.0f}{unit}, down from {trend.usual or 0:.0f}{unit}",
    }[cause]
    return Finding(
        kind="fan_fault",
        cause=cause,
        reason=f"At {fan.hot_c:.0f} °C its fan {state}.",
        confidence="medium" if trend.usual is None else "high",
        next_step=_NEXT_STEP,
        evidence=evidence(temperature_c=fan.hot_c, **{name: fan.hot, f"usual_{name}": trend.usual}),
    )
