"""The hottest of this rank's sensors. One that fails is reported and tried again every time."""

import functools
import logging
import math
import os
from collections.abc import Callable

from thermoledger.gate.errors import HeatConfigError, PartlyRead
from thermoledger.gate.settings import PREFIX, variable
from thermoledger.model.channels import MAX_TEMPERATURE_C, is_possible_temperature
from thermoledger.model.host_sensors import zone_holds_temperature

DEFAULT_ROOT = "/sys/class/thermal"
# A failed sensor keeps its last value for this many reads: a hot one that drops out must not
# look cool, and a dead one must not hold the engine for ever.
LAST_VALUE_READS = 5
REPORT_EVERY_S = 60.0
# Listing costs as much as reading every zone, so it is done sooner only if the folder changes.
LIST_EVERY_S = 5.0

log = logging.getLogger("thermoledger.gate")


class Sensor:
    def __init__(self, name: str, read: Callable[[], float], *, expected: bool = True) -> None:
        self.name = name
        self.problem = ""
        self._read = read
        # Many machines have zones that never answer. One counts from its first reading.
        self._expected = expected
        self._last_c: float | None = None
        self._failures = 0
        self._reported_s = -math.inf
        self.failure_was_logged = False

    def read_c(self) -> float | None:
        try:
            value_c = float(self._read())
        except PartlyRead as error:
            return self._fail(str(error), error.known_c)
        except Exception as error:
            return self._fail(f"{type(error).__name__}: {error}", None)
        if not is_possible_temperature(value_c):
            return self._fail(f"{value_c:g} °C is no temperature", None)
        self.problem, self._last_c, self._failures, self._expected = "", value_c, 0, True
        return value_c

    @property
    def has_failed(self) -> bool:
        return self._expected and bool(self.problem)

    def report(self, now_s: float) -> None:
        """Logs the problem, or else that it is over."""
        if self.problem:
            if self.has_failed and now_s - self._reported_s >= REPORT_EVERY_S:
                self._reported_s, self.failure_was_logged = now_s, True
                log.warning(
                    "heat gate sensor_failed: %s cannot be read and will be retried: %r",
                    self.name,
                    self.problem,
                )
        else:
            self.failure_was_logged = False
            log.warning("heat gate sensor_recovered: %s can be read again", self.name)

    def _fail(self, problem: str, known_c: float | None) -> float | None:
        self.problem = problem
        self._failures += 1
        held_c = self._last_c if self._failures <= LAST_VALUE_READS else None
        return max((c for c in (known_c, held_c) if c is not None), default=None)


class Sensors:
    def __init__(self, read: Callable[[], float] | str | None) -> None:
        """Refuses unless at least one sensor answers now."""
        self._sensors: dict[str, Sensor] = {}
        # Each folder of zones, with its stamp when it was last listed.
        self._zone_roots: dict[str, tuple[int, int] | None] = {}
        self._listed_s = -math.inf
        if callable(read):
            self._add("the read callable", read)
        elif read is None or isinstance(read, str):
            for spec in (read or variable("SENSORS")[1] or "zones").split(","):
                self._open(spec.strip())
        else:
            raise HeatConfigError(f"read must be a callable or sensor names, not {read!r}")
        if self._hottest_c() is None:
            raise HeatConfigError(self._why_unreadable())
        for root in self._zone_roots:
            if not any(name.startswith(f"{root}/") for name in self._sensors):
                log.warning("heat gate sensor_failed: there is no thermal_zone*/temp in %s", root)

    @property
    def failed(self) -> int:
        """How many failed at the last reading. Another thread may ask."""
        return sum(sensor.has_failed for sensor in list(self._sensors.values()))

    def read_c(self, now_s: float) -> float | None:
        if now_s - self._listed_s >= LIST_EVERY_S:
            self._listed_s, self._zone_roots = now_s, dict.fromkeys(self._zone_roots)
        hottest_c = self._hottest_c()
        self.report(now_s)
        return hottest_c

    def report(self, now_s: float) -> None:
        for sensor in self._sensors.values():
            if sensor.problem or sensor.failure_was_logged:
                sensor.report(now_s)

    def _add(self, name: str, read: Callable[[], float]) -> None:
        self._sensors[name] = Sensor(name, read)

    def _open(self, spec: str) -> None:
        kind, _, place = spec.partition(":")
        if kind == "zones":
            self._zone_roots[place or variable("ROOT")[1] or DEFAULT_ROOT] = None
        elif spec == "nvml":
            from thermoledger.gate.nvml_reader import NvmlReader

            self._add("NVML", NvmlReader())
        elif kind == "guard":
            from thermoledger.gate.guard_reader import GuardReader

            reader = GuardReader(place)
            self._add(reader.name, reader)
        else:
            raise HeatConfigError(
                f"the heat gate knows no sensor {kind!r}; {PREFIX}SENSORS takes zones, "
                "zones:ROOT, nvml and guard:URL, separated by commas"
            )

    def _hottest_c(self) -> float | None:
        for root in self._zone_roots:
            self._find_zones(root)
        hottest_c = None
        for sensor in self._sensors.values():
            value_c = sensor.read_c()
            if value_c is not None and (hottest_c is None or value_c > hottest_c):
                hottest_c = value_c
        return hottest_c

    def _find_zones(self, root: str) -> None:
        try:
            status = os.stat(root)
            stamp = (status.st_mtime_ns, status.st_nlink)
            if stamp == self._zone_roots[root]:
                return
            names = os.listdir(root)
        except OSError:
            return  # The zones already known fail by themselves, and say why.
        self._zone_roots[root] = stamp
        for name in names:
            path = f"{root}/{name}/temp"
            if path not in self._sensors and name.startswith("thermal_zone"):
                about = (_text(f"{root}/{name}/{file}") for file in ("type", "device/description"))
                if zone_holds_temperature(*about):
                    read = functools.partial(_read_zone_c, path)
                    self._sensors[path] = Sensor(path, read, expected=False)

    def _why_unreadable(self) -> str:
        problems = [f"{sensor.name}: {sensor.problem}" for sensor in self._sensors.values()]
        problems = problems or [f"no thermal_zone*/temp in {root}" for root in self._zone_roots]
        return (
            f"the heat gate has no readable sensor ({'; '.join(problems)}). "
            f"Set {PREFIX}ROOT, or {PREFIX}SENSORS=nvml for the GPU's own sensor"
        )


def _text(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read(256).strip()
    except OSError:
        return ""


def _read_zone_c(path: str) -> float:
    # This runs for every zone at every chunk, and open() costs far more.
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        millidegrees = float(os.read(descriptor, 64))
    finally:
        os.close(descriptor)
    if 0 < millidegrees <= MAX_TEMPERATURE_C:  # It would pass for a very cool zone.
        raise ValueError(f"{millidegrees:g} looks like degrees, and a zone holds millidegrees")
    return millidegrees / 1000
