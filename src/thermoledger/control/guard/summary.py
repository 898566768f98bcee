"""What an episode has seen, kept in the journal so that a restart forgets none of it."""

from dataclasses import replace

import msgspec

from thermoledger.control.guard.ladder import Step
from thermoledger.control.guard.sensors import Sample, SensorWatch
from thermoledger.model.devices import Device
from thermoledger.model.readings import Reading
from thermoledger.model.words import duration

FACTS_OPENING = " The episode lasted"


class LastSeen(msgspec.Struct):
    device: Device
    values_c: dict[str, float]
    patience_s: float

    def as_sample(self, now_s: float) -> Sample:
        """A new guard observes this first, and so misses a sensor that does not come back."""
        return Sample(Reading(self.device, now_s, self.values_c), now_s, self.patience_s)


class Summary(msgspec.Struct):
    started_s: float  # Unix time
    peak_c: float | None = None
    worked: dict[str, bool] = msgspec.field(default_factory=dict)  # by what each action does
    sources: tuple[str, ...] = ()  # that `last_seen` came from
    last_seen: list[LastSeen] = msgspec.field(default_factory=list)

    def added_to(self, step: Step, now_s: float) -> Step:
        """The step that ends the episode, with the episode's facts."""
        length_s = max(0.0, now_s - self.started_s)
        numbers = step.numbers | {"episode_s": round(length_s, 1)}
        text = f"{step.reason}{FACTS_OPENING} {duration(length_s)}"
        if self.peak_c is not None:
            numbers["peak_c"] = self.peak_c
            text += f" and peaked at {self.peak_c:g} °C"
        for title, outcome in (("Done", True), ("Failed", False)):
            if names := [name for name, worked in self.worked.items() if worked is outcome]:
                text += f". {title}: {'; '.join(names)}"
        return replace(step, reason=f"{text}.", numbers=numbers)


def last_seen(sensors: SensorWatch) -> list[LastSeen]:
    found: dict[str, LastSeen] = {}
    for (device_id, channel), watch in sensors.ladder.watches.items():
        seen = found.setdefault(
            device_id, LastSeen(sensors.devices[device_id], {}, watch.patience_s)
        )
        if watch.recent_c:
            seen.values_c[channel] = max(watch.recent_c)
    return list(found.values())
