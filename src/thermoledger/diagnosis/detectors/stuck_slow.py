"""A GPU that is busy, cool and unthrottled, yet far slower than its past, peers or rating."""

import numpy as np

from thermoledger.diagnosis.daily.observation import Clocks
from thermoledger.diagnosis.findings import Finding, evidence, matching
from thermoledger.diagnosis.peers.places import grouped
from thermoledger.diagnosis.survey import Found, Survey
from thermoledger.diagnosis.thermal.grid import middle

# Well under the caps that owners set on purpose, such as 2,000 of a GB10's 3,003 MHz.
STUCK_CLOCK_SHARE = 0.5
STUCK_POWER_SHARE = 0.7
STUCK_BELOW_C = 70.0
MIN_STUCK_S = 120.0
# An open finding stands until the clock, the power or the temperature is this far past its limit.
HOLD_FACTOR = 1.15


def detect(survey: Survey) -> Found:
    latest = {row: digest.clocks for row, digest in survey.digests.items() if digest.clocks}
    for rows in grouped(latest, lambda row: survey.subjects[row].device.name or "").values():
        peers_mhz = middle(np.array([latest[row].usual_mhz for row in rows]))
        peers_w = middle(np.array([latest[row].usual_w or 0 for row in rows]))
        for row in rows:
            limits, now = survey.subjects[row].device.limits, latest[row]
            fastest = survey.digests[row].fastest or now
            is_open = matching(survey.earlier[row], "stuck_slow") is not None
            references = [
                (fastest.usual_mhz, fastest.usual_w, "it has run at"),
                (peers_mhz, peers_w, "its peers run at"),
                (limits.max_clock_mhz or 0, limits.power_limit_w, "it is rated for"),
            ]
            for usual_mhz, usual_w, words in references:
                if _is_stuck(now, usual_mhz, (usual_w, limits.power_limit_w), is_open):
                    yield row, _finding(now, usual_mhz, words)
                    break


def _is_stuck(
    now: Clocks, usual_mhz: float, full_powers_w: tuple[float | None, ...], is_open: bool
) -> bool:
    # Low clocks at high power are a power cap at work, and at high temperature a throttle.
    slack = HOLD_FACTOR if is_open else 1.0
    return (
        now.recent_mhz <= slack * STUCK_CLOCK_SHARE * usual_mhz
        and (is_open or now.recent_s >= MIN_STUCK_S)  # a new day starts with few busy seconds
        and (now.recent_c or 0) < slack * STUCK_BELOW_C
        and all((now.recent_w or 0) <= slack * STUCK_POWER_SHARE * w for w in full_powers_w if w)
    )


def _finding(now: Clocks, usual_mhz: float, words: str) -> Finding:
    return Finding(
        kind="stuck_slow",
        cause="low_clocks",
        reason=f"It is busy at {now.recent_mhz:.0f} MHz where {words} {usual_mhz:.0f} MHz, with "
        "no sign of a heat or power limit: it is cool only because it is slow.",
        confidence="high" if now.recent_s >= 900 and now.recent_w else "medium",
        next_step="Look for a forgotten clock lock (nvidia-smi -rgc clears one). "
        "Failing that, shut the machine down and unplug it.",
        evidence=evidence(
            clock_mhz=now.recent_mhz, usual_mhz=usual_mhz, power_w=now.recent_w, busy_s=now.recent_s
        ),
    )
