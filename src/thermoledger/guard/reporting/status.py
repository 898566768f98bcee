"""What the guard knows, as JSON and as Prometheus metrics."""

from collections.abc import Iterator
from dataclasses import dataclass

from thermoledger.control.guard.ladder import Band, Sensor, State
from thermoledger.control.guard.sensors import Sample
from thermoledger.model import channels
from thermoledger.net.guard_status import GroupStatus, GuardReading, GuardStatus, LastPowerOff
from thermoledger.net.metric_format import escaped

STATES: tuple[State, ...] = ("normal", "warning", "critical", "blind")
METRIC_PREFIX = "thermoledger_guard_"


@dataclass(frozen=True, slots=True)
class Snapshot:
    """One poll's outcome. It never changes, so other threads can read it without a lock."""

    polled_s: float  # monotonic
    host: str
    state: State
    reason: str
    armed: bool
    profile: str
    interval_s: float
    device_ids: tuple[str, ...]
    hottest_c: float | None
    samples: tuple[Sample, ...]
    bands: dict[Sensor, Band]
    clock_caps_mhz: dict[str, int]
    counts: dict[str, int]
    is_recording: bool
    owed: tuple[str, ...]
    stopped_engines: tuple[str, ...]
    run_id: str
    group: GroupStatus
    peers_answering: dict[str, bool]
    engines: dict[str, str]
    ceiling_c: float | None
    power_off: LastPowerOff | None


def as_status(snapshot: Snapshot, now_s: float) -> GuardStatus:
    return GuardStatus(
        host=snapshot.host,
        state=snapshot.state,
        reason=snapshot.reason,
        armed=snapshot.armed,
        profile=snapshot.profile,
        interval_s=snapshot.interval_s,
        age_s=round(now_s - snapshot.polled_s, 3),
        device_ids=snapshot.device_ids,
        hottest_c=snapshot.hottest_c,
        clock_cap_mhz=min(snapshot.clock_caps_mhz.values(), default=None),
        owed=snapshot.owed,
        stopped_engines=snapshot.stopped_engines,
        run_id=snapshot.run_id,
        group=snapshot.group,
        engines=snapshot.engines,
        ceiling_c=snapshot.ceiling_c,
        power_off=snapshot.power_off,
        readings=tuple(
            GuardReading(
                sample.reading.device,
                sample.reading.values,
                round(now_s - sample.seen_s, 3),
                sample.reading.resolution_s,
            )
            for sample in snapshot.samples
        ),
    )


def as_metrics(snapshot: Snapshot, now_s: float) -> str:
    """Written out here, because the client library would add a quarter to the guard's memory."""
    lines = []
    for name, purpose, samples in _families(snapshot, now_s):
        kind = "counter" if name.endswith("_total") else "gauge"
        lines += [f"# HELP {METRIC_PREFIX}{name} {purpose}", f"# TYPE {METRIC_PREFIX}{name} {kind}"]
        for labels, value in samples:
            pairs = ",".join(f'{key}="{escaped(text)}"' for key, text in labels.items())
            lines.append(f"{METRIC_PREFIX}{name}{f'{{{pairs}}}' if pairs else ''} {float(value)}")
    return "\n".join(lines) + "\n"


def _families(
    snapshot: Snapshot, now_s: float
) -> Iterator[tuple[str, str, list[tuple[dict[str, str], float]]]]:
    states = [({"state": str(state)}, float(state == snapshot.state)) for state in STATES]
    yield "state", "1 for the state that the guard is in.", states
    yield "armed", "1 if any action is set.", [({}, snapshot.armed)]
    yield "age_seconds", "Time since the last poll.", [({}, now_s - snapshot.polled_s)]
    yield (
        "recording",
        "1 while the black box and journal are written.",
        [({}, snapshot.is_recording)],
    )
    temperatures = [
        ({"device": sample.reading.device.id, "sensor": channel}, value_c)
        for sample in snapshot.samples
        for channel, value_c in sample.reading.values.items()
        if channels.kind(channel) == "temperature"
    ]
    yield "temperature_celsius", "Each sensor's latest reading.", temperatures
    thresholds = [
        ({"device": sensor.device_id, "sensor": sensor.channel, "level": level}, value_c)
        for sensor, band in snapshot.bands.items()
        for level, value_c in (("warning", band.warn_c), ("critical", band.critical_c))
    ]
    yield "threshold_celsius", "Where each level begins.", thresholds
    caps = [({"device": uuid}, mhz * 1e6) for uuid, mhz in snapshot.clock_caps_mhz.items()]
    yield "clock_cap_hertz", "The clock cap in force.", caps
    owed: list[tuple[dict[str, str], float]] = [({}, len(snapshot.owed))]
    yield "owed_actions", "Starts and undos that are due and keep failing.", owed
    stopped: list[tuple[dict[str, str], float]] = [({}, len(snapshot.stopped_engines))]
    yield "stopped_engines", "Engines that the guard has stopped and will start.", stopped
    peers = [({"peer": peer}, float(is_up)) for peer, is_up in snapshot.peers_answering.items()]
    yield "peer_up", "1 while the peer answers.", peers
    counts = [({"code": code}, float(count)) for code, count in snapshot.counts.items()]
    yield "events_total", "What the guard has noticed and done.", counts
