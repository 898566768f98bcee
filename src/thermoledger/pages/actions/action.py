"""One thing that was done, which may have taken many events."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from thermoledger.model.events import Event
from thermoledger.model.words import capitalised

MAX_STEPS = 50


@dataclass(slots=True)
class Action:
    kind: str
    title: str
    start_s: float
    end_s: float | None  # None while it goes on
    host: str | None
    device_ids: tuple[str, ...]
    subject: str | None
    reason: str
    cost: str | None = None
    outcome: str | None = None
    steps: list[tuple[float, str]] = field(default_factory=list)
    done: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    peak_c: float | None = None
    peak_is_final: bool = False  # else it is only the highest reading that was reported
    is_routine: bool = False  # it follows from the settings, and says nothing about a device

    def concerns(self, device_id: str, host: str | None) -> bool:
        if self.device_ids:
            return device_id in self.device_ids
        return host is not None and self.host == host


def action_of(event: Event, title: str) -> Action:
    is_address = "://" in event.reason[:8]
    return Action(
        event.kind,
        title,
        event.time_s,
        event.time_s + event.numbers.get("span_s", event.duration_s or 0.0),
        event.host,
        event.device_ids,
        event.subject,
        event.reason if is_address else capitalised(event.reason),
    )


def steps_of(events: Iterable[Event]) -> list[tuple[float, str]]:
    """The latest, in order."""
    return sorted(((e.time_s, e.reason) for e in events), key=lambda step: step[0])[-MAX_STEPS:]


def devices_of(events: Iterable[Event]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(key for event in events for key in event.device_ids))
