"""The guard's ladder: normal, warning, critical, recovery; and blind beside it.

An episode only climbs. It keeps its highest rung until every sensor has been cool for the hold
time, because the actions of a rung are what cools the node, and undoing them early would flap.

A sensor is missing if it hangs, vanishes or gives an impossible value. That makes the guard blind
only if the sensor was warm when last seen, or was its device's last die, last board sensor or last
sensor of all. A lost sensor is remembered through a crash, but not through a reboot.
"""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, NamedTuple

from thermoledger.model import channels
from thermoledger.model.devices import HOST_PREFIX
from thermoledger.model.words import first_few

State = Literal["normal", "warning", "critical", "blind"]
Rung = Literal["warning", "critical", "blind", "recovery"]

READINGS_TO_CONFIRM = 2
# Losing the whole of one of these leaves a device unprotected, whatever else still answers.
ESSENTIAL_FAMILIES = (channels.DIE, channels.BOARD)
# A node that is critical this long after the last alarm has not been cooled by what was done.
STILL_CRITICAL = "still_critical"
REMINDER_S = 60.0


class Level(IntEnum):
    NORMAL = 0
    WARNING = 1
    CRITICAL = 2


_STATES: tuple[State, ...] = ("normal", "warning", "critical")


class Sensor(NamedTuple):
    device_id: str
    channel: str

    def __str__(self) -> str:
        return self.on(self.device_id.removeprefix(HOST_PREFIX) or "host")

    def on(self, device_label: str) -> str:
        """Such as "board sensor TSOC of spark-2"."""
        return f"{channels.words(self.channel)} of {device_label}"


@dataclass(frozen=True, slots=True)
class Band:
    warn_c: float
    critical_c: float

    def level(self, value_c: float) -> Level:
        if value_c >= self.critical_c:
            return Level.CRITICAL
        return Level.WARNING if value_c >= self.warn_c else Level.NORMAL


@dataclass(frozen=True, slots=True)
class Step:
    """Something that the ladder noticed. With a `rung`, that rung's actions are due."""

    code: str
    reason: str
    rung: Rung | None = None
    device_ids: tuple[str, ...] = ()
    numbers: dict[str, float] = field(default_factory=dict)
    subject: str | None = None  # the engine, action or peer, which pairs an alarm with its end


@dataclass(slots=True)
class Watch:
    """One sensor's latest readings."""

    band: Band
    patience_s: float
    seen_s: float
    recent_c: deque[float] = field(default_factory=lambda: deque(maxlen=3))
    # What two of the last three readings reach, so one wild reading moves it neither way.
    confirmed_c: float | None = None
    polls_missed: int = 0
    readings_since_loss: int = READINGS_TO_CONFIRM

    @property
    def lost(self) -> bool:
        return self.readings_since_loss < READINGS_TO_CONFIRM

    def update(self, now_s: float, value_c: float | None, interval_s: float) -> None:
        if value_c is not None:
            self.recent_c.append(value_c)
            if len(self.recent_c) >= READINGS_TO_CONFIRM:
                self.confirmed_c = sorted(self.recent_c)[-READINGS_TO_CONFIRM]
            self.seen_s, self.polls_missed = now_s, 0
            self.readings_since_loss = min(self.readings_since_loss + 1, READINGS_TO_CONFIRM)
            return
        self.polls_missed += 1
        # Time in which the guard itself was stalled is not held against the sensor.
        missing_s = min(now_s - self.seen_s, self.polls_missed * interval_s)
        if self.polls_missed >= READINGS_TO_CONFIRM and missing_s >= self.patience_s:
            self.readings_since_loss = 0


class Ladder:
    """Times are seconds on any clock that does not step."""

    def __init__(self, *, interval_s: float, hold_s: float, hysteresis_k: float) -> None:
        self._interval_s = interval_s
        self._hold_s = hold_s
        self._hysteresis_k = hysteresis_k
        self.watches: dict[Sensor, Watch] = {}
        self.device_labels: dict[str, str] = {}
        self.level = Level.NORMAL
        self.in_episode = False
        self.blind = False
        self._reason = ""
        self._blind_reason = "No sensor has been read yet."
        self._sees_heat = False
        self._climbed: set[Rung] = set()
        self._cool_for_s: float | None = None
        self._observed_s = self._alarmed_s = -math.inf

    def watch(self, sensor: Sensor, band: Band, *, now_s: float, patience_s: float) -> None:
        """Expect this sensor from now on. It is lost after two polls and `patience_s`."""
        watch = self.watches.setdefault(sensor, Watch(band, patience_s, now_s))
        watch.band, watch.patience_s = band, patience_s

    def name(self, sensor: Sensor) -> str:
        label = self.device_labels.get(sensor.device_id)
        return sensor.on(label) if label else str(sensor)

    def resume(self, level: Level) -> None:
        """Go on with an episode. Rungs that readings reach again are reported again."""
        self.level, self.in_episode = level, True
        self._reason = "An episode from before the guard's restart goes on."

    @property
    def state(self) -> State:
        unread = not any(watch.recent_c for watch in self.watches.values())
        if (self.blind or unread) and not self._sees_heat:
            return "blind"
        return _STATES[self.level]

    @property
    def reason(self) -> str:
        if self.state == "blind":
            return self._blind_reason
        if self._cool_for_s is not None:
            return f"Cool for {self._cool_for_s:.0f} of the {self._hold_s:g} s that recovery needs."
        return self._reason if self.level else "Every sensor is below its warning level."

    @property
    def is_calm(self) -> bool:
        """No episode is under way, and no sensor's last readings could begin one."""
        return not self.in_episode and self._all_read(lambda w: max(w.recent_c) < w.band.warn_c)

    @property
    def is_cool_now(self) -> bool:
        """As cool as recovery needs, though perhaps not yet for as long."""
        return self._all_read(lambda watch: not self.is_warm(watch))

    def is_warm(self, watch: Watch) -> bool:
        return max(watch.recent_c, default=-math.inf) > self._cool_c(watch)

    def _all_read(self, passes: Callable[[Watch], bool]) -> bool:
        present = [watch for watch in self.watches.values() if not watch.lost]
        return (bool(present) and not self.blind) and all(
            watch.confirmed_c is not None and passes(watch) for watch in present
        )

    def confirmed(self) -> dict[Sensor, float]:
        """The confirmed temperature of each sensor that is not lost."""
        return {
            sensor: value_c
            for sensor, watch in self.watches.items()
            if not watch.lost and (value_c := watch.confirmed_c) is not None
        }

    def observe(
        self, now_s: float, samples_c: Mapping[Sensor, float], silent: Sequence[str] = ()
    ) -> list[Step]:
        """Take one poll's new readings. `silent` names sources that have never given any."""
        steps = []
        for sensor, watch in self.watches.items():
            was_lost = watch.lost
            watch.update(now_s, samples_c.get(sensor), self._interval_s)
            if watch.lost and not was_lost:
                reason = f"Lost the {self.name(sensor)}."
                steps.append(Step("sensor_lost", reason, device_ids=(sensor.device_id,)))
        steps += self._climb(now_s)
        steps += self._check_sight(silent)
        steps += self._recover(now_s)
        self._observed_s = now_s
        return steps

    def _climb(self, now_s: float) -> list[Step]:
        hot = [
            (watch.band.level(value_c), value_c - watch.band.warn_c, sensor, value_c)
            for sensor, watch in self.watches.items()
            if watch.readings_since_loss
            and (value_c := watch.confirmed_c) is not None
            and value_c >= watch.band.warn_c
        ]
        self._sees_heat = bool(hot)
        if not hot:
            return []
        level, _, sensor, value_c = max(hot)
        band = self.watches[sensor].band
        reading = f"The {self.name(sensor)} is at {value_c:g} °C"
        reached: list[tuple[Rung, float]] = [
            ("warning", band.warn_c),
            ("critical", band.critical_c),
        ]
        steps = [
            Step(
                rung,
                f"{reading}; {rung} begins at {threshold_c:g} °C.",
                rung,
                (sensor.device_id,),
                {"temperature_c": value_c, "threshold_c": threshold_c},
            )
            for rung, threshold_c in reached[:level]
            if rung not in self._climbed
        ]
        if steps:
            self._climbed.update(rung for rung, _ in reached[:level])
            self.level, self.in_episode = max(self.level, level), True
            self._reason, self._alarmed_s = steps[-1].reason, now_s
        elif level is Level.CRITICAL and now_s - self._alarmed_s >= REMINDER_S:
            self._alarmed_s = now_s
            reason = f"{reading}, and nothing done so far has cooled it."
            numbers = {"temperature_c": value_c, "threshold_c": band.critical_c}
            steps.append(Step(STILL_CRITICAL, reason, None, (sensor.device_id,), numbers))
        return steps

    def _check_sight(self, silent: Sequence[str]) -> list[Step]:
        unseen = self._unseen()
        was_blind, self.blind = self.blind, bool(unseen or silent)
        if not self.blind:
            return [Step("sight_restored", "The sensors answer again.")] if was_blind else []
        names = [*(f"the {self.name(sensor)}" for sensor in unseen), *silent]
        self._blind_reason = f"No usable reading from {first_few(names, 3)}."
        if was_blind:
            return []
        rung: Rung | None = None if "blind" in self._climbed else "blind"
        self._climbed.add("blind")
        self.in_episode = True
        device_ids = tuple(dict.fromkeys(sensor.device_id for sensor in unseen))
        return [Step("blind", self._blind_reason, rung, device_ids)]

    def _unseen(self) -> list[Sensor]:
        """The lost sensors that the others cannot stand in for."""
        lost = [sensor for sensor, watch in self.watches.items() if watch.lost]
        if not lost:
            return []
        answering = {
            (sensor.device_id, channels.family(sensor.channel))
            for sensor, watch in self.watches.items()
            if not watch.lost
        }
        devices = {device_id for device_id, _ in answering}

        def is_needed(sensor: Sensor) -> bool:
            family, watch = channels.family(sensor.channel), self.watches[sensor]
            return (
                sensor.device_id not in devices
                or (family in ESSENTIAL_FAMILIES and (sensor.device_id, family) not in answering)
                or self.is_warm(watch)
            )

        return [sensor for sensor in lost if is_needed(sensor)]

    def _cool_c(self, watch: Watch) -> float:
        return watch.band.warn_c - self._hysteresis_k

    def _recover(self, now_s: float) -> list[Step]:
        if not self.in_episode or self.blind or not self._is_cool():
            self._cool_for_s = None
            return []
        if self._cool_for_s is None:
            self._cool_for_s = 0.0
        else:
            # Time in which nobody looked, as across a suspend, is not known to be cool.
            self._cool_for_s += min(now_s - self._observed_s, 2 * self._interval_s)
        if round(self._cool_for_s, 3) < self._hold_s:
            return []
        self.level, self.in_episode, self._cool_for_s = Level.NORMAL, False, None
        self._climbed.clear()
        reason = (
            f"Every sensor has stayed {self._hysteresis_k:g} K or more below its warning level "
            f"for {self._hold_s:g} s."
        )
        numbers = {"temperature_c": max(self.confirmed().values()), "hold_s": self._hold_s}
        return [Step("recovery", reason, "recovery", numbers=numbers)]

    def _is_cool(self) -> bool:
        present = [watch for watch in self.watches.values() if not watch.lost]
        return bool(present) and all(
            (value_c := watch.confirmed_c) is not None and value_c <= self._cool_c(watch)
            for watch in present
        )
