"""Whether the last readings before an unclean shutdown point to heat."""

from collections.abc import Sequence
from dataclasses import dataclass

from thermoledger.control.guard.ladder import Level
from thermoledger.control.guard.sensors import Sample, SensorWatch
from thermoledger.model import channels
from thermoledger.model.readings import Reading
from thermoledger.model.words import local_second

SCARCE_MEMORY_MB = 1024.0

_VERDICTS = {
    Level.NORMAL: "does not point to heat: nearest to its warning level was",
    Level.WARNING: "was warm but not critical, so heat is not certain:",
    Level.CRITICAL: "points to heat:",
}


@dataclass(frozen=True, slots=True)
class PowerOff:
    host: str | None
    time_s: float  # of the last reading
    back_s: float | None  # of the first reading after it
    guard_state: str
    temperature_c: float | None  # of the sensor that was nearest its levels
    points_to_heat: bool
    reason: str

    def in_words(self) -> str:
        back = "" if self.back_s is None else f", back at {local_second(self.back_s)}"
        return (
            f"{self.host or 'The machine'} went down at {local_second(self.time_s)}{back}. "
            f"The guard's state was {self.guard_state}. {self.reason}"
        )


def likely_cause(
    polls: Sequence[tuple[float, Sequence[Reading]]], sensors: SensorWatch
) -> tuple[str, dict[str, float]]:
    """Sentences and their numbers, from the final minute's polls and a fresh `sensors`."""
    worst = None
    for number, (now_s, readings) in enumerate(polls, 1):
        sensors.observe(now_s, [Sample(reading, now_s, 0) for reading in readings])
        # The very last reading never had the chance to be confirmed.
        last_c = sensors.samples_c if number == len(polls) else {}
        for sensor, value_c in (*sensors.ladder.confirmed().items(), *last_c.items()):
            band = sensors.ladder.watches[sensor].band
            found = (band.level(value_c), value_c - band.warn_c, value_c, sensor)
            worst = max(found, worst or found)
    free = [each.values.get(channels.FREE_MEMORY_MB) for _, readings in polls for each in readings]
    free_mb = min((value for value in free if value is not None), default=None)
    numbers = {} if free_mb is None else {"free_memory_mb": free_mb}
    memory = ""
    if free_mb is not None and free_mb < SCARCE_MEMORY_MB:
        memory = f" Free memory fell to {free_mb:g} MB, which can freeze a machine by itself."
    if worst is None or (worst[0] is Level.NORMAL and sensors.ladder.blind):
        unknown = "Sensors were missing in the final minute, so heat is not ruled out."
        return unknown + memory, numbers
    level, _, value_c, sensor = worst
    numbers |= {"temperature_c": value_c, "points_to_heat": float(level is Level.CRITICAL)}
    return f"The final minute {_VERDICTS[level]} {sensor} at {value_c:g} °C.{memory}", numbers
