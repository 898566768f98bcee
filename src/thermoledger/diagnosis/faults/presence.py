"""Devices that look cool for a bad reason: they are stuck at low clocks, or gone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from thermoledger.diagnosis.daily.observation import DAY_S, Clocks
from thermoledger.diagnosis.findings import Finding, evidence
from thermoledger.diagnosis.peers.places import Place, grouped, groups_in
from thermoledger.diagnosis.thermal.grid import middle

# Well under the caps that owners set on purpose, such as 2,000 of a GB10's 3,003 MHz.
STUCK_CLOCK_SHARE = 0.5
STUCK_POWER_SHARE = 0.7
STUCK_BELOW_C = 70.0
MIN_STUCK_S = 120.0
MISSING_INTERVALS = 5
RETIRED_AFTER_S = 14 * DAY_S


@dataclass(frozen=True, slots=True)
class Seen:
    first_s: float
    last_s: float
    interval_s: float = 0.0
    listened_until_s: float | None = None  # by a server that has sampled it


def stuck_slow(
    places: Sequence[Place], latest: Mapping[int, Clocks], fastest: Mapping[int, Clocks]
) -> dict[int, Finding]:
    """Busy, cool and unthrottled, yet far slower than it was, than its peers or than rated."""
    found = {}
    for rows in grouped(latest, lambda row: places[row].device.name or "").values():
        peers_mhz = middle(np.array([latest[row].usual_mhz for row in rows]))
        peers_w = middle(np.array([latest[row].usual_w or 0 for row in rows]))
        for row in rows:
            limits, now = places[row].device.limits, latest[row]
            references = [
                (fastest[row].usual_mhz, fastest[row].usual_w, "it has run at"),
                (peers_mhz, peers_w, "its peers run at"),
                (limits.max_clock_mhz or 0, limits.power_limit_w, "it is rated for"),
            ]
            for usual_mhz, usual_w, words in references:
                if _is_stuck(now, usual_mhz, usual_w, limits.power_limit_w):
                    found[row] = _stuck_finding(now, usual_mhz, words)
                    break
    return found


def _is_stuck(now: Clocks, usual_mhz: float, usual_w: float | None, limit_w: float | None) -> bool:
    # Low clocks at high power are a power cap at work, and at high temperature a throttle.
    ceilings_w = [watts * STUCK_POWER_SHARE for watts in (usual_w, limit_w) if watts]
    return (
        now.recent_s >= MIN_STUCK_S
        and now.recent_mhz <= STUCK_CLOCK_SHARE * usual_mhz
        and (now.recent_c or 0) < STUCK_BELOW_C
        and all((now.recent_w or 0) <= ceiling_w for ceiling_w in ceilings_w)
    )


def _stuck_finding(now: Clocks, usual_mhz: float, words: str) -> Finding:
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


def departed(places: Sequence[Place], seen: Sequence[Seen]) -> set[int]:
    """GPUs whose slot a newcomer has taken, or whose host has long gone on without them."""
    gone = set()
    for rows in groups_in("host", places, range(len(places))):
        host_last_s = max(seen[row].last_s for row in rows)
        gone |= {row for row in rows if host_last_s - seen[row].last_s >= RETIRED_AFTER_S}
        gpus = (row for row in rows if places[row].device.kind == "gpu")
        for slot in grouped(gpus, lambda row: places[row].device.index).values():
            newest = max(slot, key=lambda row: seen[row].first_s)
            # A lone reading's stored time is rounded, and may seem to follow itself.
            gone |= {row for row in slot if seen[row].last_s < seen[newest].first_s} - {newest}
    return gone


def missing(places: Sequence[Place], seen: Sequence[Seen], after_s: float) -> dict[int, Finding]:
    """GPUs that fell silent while their host went on, or while a server was sampling them.

    A log that simply ends is no loss.
    """
    found = {}
    for rows in groups_in("host", places, range(len(places))):
        host_last_s = max(seen[row].last_s for row in rows)
        for row in rows:
            own = seen[row]
            limit_s = max(after_s, MISSING_INTERVALS * own.interval_s)
            silent_s = max(host_last_s, own.listened_until_s or host_last_s) - own.last_s
            if places[row].device.kind == "gpu" and limit_s < silent_s < RETIRED_AFTER_S:
                alone = host_last_s - own.last_s > limit_s
                found[row] = _missing_finding(silent_s, own.last_s, alone)
    return found


def _missing_finding(silent_s: float, last_s: float, alone: bool) -> Finding:
    span = f"{silent_s / 60:.0f} minutes" if silent_s < 7200 else f"{silent_s / 3600:.0f} hours"
    return Finding(
        kind="missing",
        cause="device" if alone else "host",
        reason=f"It has sent no reading for {span}, "
        + ("while its host has." if alone else "nor has the rest of its host."),
        confidence="high" if alone else "medium",
        next_step="Run nvidia-smi on its host, and look for Xid 79 in the kernel log."
        if alone
        else "Check that the host is up and that its exporter answers.",
        evidence=evidence(silent_s=silent_s),
        since_s=last_s,
    )
