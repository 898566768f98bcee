"""What a policy would have done on a recording. No action runs, and the recording does not cool."""

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from thermoledger.control.guard.governor import MARGIN_K
from thermoledger.control.guard.ladder import STILL_CRITICAL, Step
from thermoledger.control.guard.sensors import Sample, SensorWatch, is_selected
from thermoledger.guard.reporting import plan
from thermoledger.guard.reporting.status import STATES
from thermoledger.guard.settings import GuardSettings
from thermoledger.model import channels
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.readings import Reading
from thermoledger.model.series import Series, gap_limit_s, usual_interval_s
from thermoledger.model.text import printable

ROWS_AT_A_TIME = 4096
# A poll takes a reading that comes this much of an interval early, since loggers' clocks jitter.
EARLY_SHARE = 0.1


@dataclass(slots=True)
class HostReplay:
    host: str | None
    interval_s: float
    sensors: SensorWatch
    start_s: float
    end_s: float
    steps: list[tuple[float, Step]] = field(default_factory=list)
    seconds_in: dict[str, float] = field(default_factory=lambda: dict.fromkeys(STATES, 0.0))
    peak_c: float | None = None
    governed_s: float = 0.0

    def count(self, rung: str) -> int:
        return sum(step.rung == rung for _, step in self.steps)


def replay(
    pieces: Iterable[Series], settings: GuardSettings, interval_s: float | None = None
) -> list[HostReplay]:
    """One guard for each host. It polls at every reading, or only each `interval_s`."""
    hosts: dict[str | None, dict[str, list[Series]]] = {}
    for piece in pieces:
        tracks = {
            name: track
            for name, track in piece.tracks.items()
            if channels.kind(name) == "temperature"
        }
        if tracks:
            devices = hosts.setdefault(piece.device.host, {})
            devices.setdefault(piece.device.id, []).append(Series(piece.device, tracks))
    if not hosts:
        raise ThermoledgerError("the log holds no temperature")
    return [
        _replay_host(host, list(devices.values()), settings, interval_s)
        for host, devices in hosts.items()
    ]


def as_document(replays: Sequence[HostReplay], settings: GuardSettings) -> dict[str, object]:
    hosts = [
        {
            "host": each.host,
            "profile": each.sensors.profile.name,
            "duration_s": each.end_s - each.start_s,
            "peak_c": each.peak_c,
            "seconds_in": each.seconds_in,
            "reached": {rung: each.count(rung) for rung in ("warning", "critical", "blind")},
            "governed_s": each.governed_s if settings.governed_ceiling_c else None,
            "steps": [
                {
                    "time_s": time_s,
                    "elapsed_s": time_s - each.start_s,
                    "code": step.code,
                    "reason": step.reason,
                    "would": step.rung and plan.would_do(settings, step.rung),
                }
                for time_s, step in each.steps
            ],
        }
        for each in replays
    ]
    return {"hosts": hosts}


def as_lines(each: HostReplay, settings: GuardSettings) -> list[str]:
    duration_s = each.end_s - each.start_s
    lines = [f"Host {each.host}"] if each.host else []
    lines += [*each.sensors.describe(), ""]
    for time_s, step in each.steps:
        would = f" Would {plan.would_do(settings, step.rung)}." if step.rung else ""
        lines.append(f"{_span(time_s - each.start_s):>9}  {step.code:8}  {step.reason}{would}")
    if not each.steps:
        lines.append("No sensor reaches its warning level in two of three readings.")
    peak = "" if each.peak_c is None else f", peaking at {each.peak_c:g} °C"
    lines += ["", f"{_span(duration_s)} polled every {each.interval_s:.3g} s{peak}"]
    for state in STATES:
        entries = "" if state == "normal" else f"  reached {each.count(state)}×"
        lines.append(f"  {state:9}{_share(each.seconds_in[state], duration_s)}{entries}")
    if ceiling_c := settings.governed_ceiling_c:
        why = f"hot enough for the governor to lower the clock (ceiling {ceiling_c:g} °C)"
        lines.append(f"  {'governed':9}{_share(each.governed_s, duration_s)}  {why}")
    lines.append(
        "No action ran. Real ones would have cooled the machine and shortened each episode."
    )
    return [printable(line) for line in lines]


def _replay_host(
    host: str | None, devices: list[list[Series]], settings: GuardSettings, poll_s: float | None
) -> HostReplay:
    tracks = [track for pieces in devices for track in pieces[0].tracks.values()]
    logged_s = min((usual_interval_s(each.time_s) for each in tracks if len(each) > 1), default=0)
    interval_s = max(logged_s, poll_s or 0) or settings.interval_s
    start_s = min(pieces[0].first_s for pieces in devices)
    result = HostReplay(host, interval_s, SensorWatch(settings, interval_s), start_s, start_s)
    patience_s = {
        pieces[0].device.id: gap_limit_s(
            max(interval_s, *(track.interval_s for track in pieces[0].tracks.values()))
        )
        for pieces in devices
    }
    shortest_patience_s = min(patience_s.values())
    readings = heapq.merge(*map(_readings, devices), key=lambda reading: reading.time_s)
    for poll in _polls(readings, interval_s if interval_s > logged_s else 0, logged_s):
        now_s = poll[-1].time_s
        if now_s - result.end_s > shortest_patience_s:
            for _ in range(math.ceil(shortest_patience_s / interval_s) + 1):
                _observe(result, settings, min(result.end_s + interval_s, now_s), [])
        samples = [Sample(each, now_s, patience_s[each.device.id]) for each in poll]
        _observe(result, settings, now_s, samples)
    result.sensors.check()
    return result


def _observe(
    result: HostReplay, settings: GuardSettings, now_s: float, samples: list[Sample]
) -> None:
    sensors, elapsed_s = result.sensors, now_s - result.end_s
    result.seconds_in[sensors.ladder.state] += elapsed_s
    if (ceiling_c := settings.governed_ceiling_c) and any(
        value_c > ceiling_c - MARGIN_K and is_selected(sensor.channel, settings.ceiling_sensors)
        for sensor, value_c in sensors.samples_c.items()
    ):
        result.governed_s += elapsed_s
    steps = sensors.observe(now_s, samples)
    result.steps += [(now_s, step) for step in steps if step.code != STILL_CRITICAL]
    result.end_s = now_s
    if sensors.samples_c:
        hottest_c = max(sensors.samples_c.values())
        result.peak_c = hottest_c if result.peak_c is None else max(result.peak_c, hottest_c)


def _readings(pieces: list[Series]) -> Iterator[Reading]:
    for piece in pieces:
        times_s = np.unique(np.concatenate([track.time_s for track in piece.tracks.values()]))
        for first in range(0, len(times_s), ROWS_AT_A_TIME):
            some_s = times_s[first : first + ROWS_AT_A_TIME]
            rows: dict[float, dict[str, float]] = {time_s: {} for time_s in some_s.tolist()}
            part = piece.between(some_s[0], np.nextafter(some_s[-1], np.inf))
            for channel, track in part.tracks.items():
                for time_s, value in zip(track.time_s.tolist(), track.values.tolist(), strict=True):
                    rows[time_s][channel] = value
            yield from (Reading(piece.device, time_s, values) for time_s, values in rows.items())


def _polls(readings: Iterable[Reading], every_s: float, logged_s: float) -> Iterator[list[Reading]]:
    """A logger stamps each device's row a moment apart; rows this close make one poll."""
    poll: dict[str, Reading] = {}
    began_s = -np.inf
    for reading in readings:
        since_s = reading.time_s - began_s
        if reading.device.id not in poll and since_s <= logged_s / 2:
            poll[reading.device.id] = reading
        elif since_s >= every_s - EARLY_SHARE * logged_s:
            if poll:
                yield list(poll.values())
            poll, began_s = {reading.device.id: reading}, reading.time_s
    if poll:
        yield list(poll.values())


def _span(duration_s: float) -> str:
    minutes, seconds = divmod(round(duration_s), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def _share(part_s: float, whole_s: float) -> str:
    return f"{_span(part_s):>9} {100 * part_s / (whole_s or 1):4.0f}%"
