"""Linux thermal zones and hwmon: the host's own sensors, and AMD's and Intel's GPUs."""

import struct
from collections import defaultdict
from pathlib import Path

from thermoledger.model import channels
from thermoledger.model.readings import Reading
from thermoledger.sources.base import SourceError
from thermoledger.sources.settings import SourcesSettings
from thermoledger.sources.sysfs.files import PADDING, Input, SensorGroup
from thermoledger.sources.sysfs.gpus import PowerMeter, is_asleep
from thermoledger.sources.sysfs.naming import OPEN_INPUT_C
from thermoledger.sources.sysfs.reader import Contents, FileReader
from thermoledger.sources.sysfs.scan import SensorNumbering, scan
from thermoledger.sources.validation import (
    add_with_family,
    die_from_hotspot,
    has_temperature,
    is_valid,
)

RESCAN_S = 10.0
# By revision of amdgpu's gpu_metrics: where each regulator is among the 16-bit values after the
# header. Revision 1.0 has a clock in front of them.
_THREE_REGULATORS = {"gfx": 3, "soc": 4, "mem": 5}
_REGULATORS = {
    (1, 0): {name: place + 6 for name, place in _THREE_REGULATORS.items()},
    **dict.fromkeys([(1, 1), (1, 2), (1, 3)], _THREE_REGULATORS),
    **{(1, content): {"soc": 2} for content in range(4, 9)},
}
_APU_FORMATS = (2, 3)  # these have no regulator sensors


def regulator_temperatures(gpu_metrics: bytes) -> dict[str, float]:
    """Raises ValueError for a layout that is not known, rather than guess at it."""
    try:
        _, *revision = struct.unpack_from("<HBB", gpu_metrics)
        if revision[0] in _APU_FORMATS:
            return {}
        places = _REGULATORS.get((revision[0], revision[1]))
        if places is None:
            raise ValueError(f"revision {revision[0]}.{revision[1]} is not known")
        return {
            f"{channels.VRM}/{name}": float(struct.unpack_from("<H", gpu_metrics, 4 + 2 * place)[0])
            for name, place in places.items()
        }
    except struct.error:
        raise ValueError("it is cut short") from None


class SysfsSource:
    local = True

    def __init__(self, root: Path, settings: SourcesSettings) -> None:
        self.name = "sysfs" if root == Path("/sys") else f"sysfs:{root}"
        self.problems: list[SourceError] = []
        self._root = root
        self._host = settings.local_host()
        self._is_ignored = settings.ignores
        self._groups: list[SensorGroup] = []
        self._meters: dict[str, PowerMeter] = defaultdict(PowerMeter)
        self._names = SensorNumbering()
        self._reader = FileReader()
        self._scanned_s: float | None = None
        self._has_answered: set[tuple[str, str]] = set()  # device and channel
        self._asleep: set[str] = set()
        self._vanished: list[SourceError] = []

    def has_sensors(self) -> bool:
        try:
            self._scan()
        except SourceError:
            return True  # there, but forbidden: reading will say so
        return bool(self._groups)

    def read(self, now_s: float) -> list[Reading]:
        # Reading a sleeping GPU fails, or on older kernels wakes it.
        asleep = self._sleeping_gpus()
        # One that was first seen asleep can give its serial number only now.
        has_woken = not self._asleep <= asleep
        if has_woken or self._scanned_s is None or abs(now_s - self._scanned_s) >= RESCAN_S:
            self._scan()
            self._scanned_s, asleep = now_s, self._sleeping_gpus()
        self._asleep = asleep
        self.problems = list(self._vanished)
        awake = [group for group in self._groups if group.device.id not in asleep]
        contents = self._reader.read([path for group in awake for path in _paths_of(group)])
        readings = []
        for group in self._groups:
            if group.device.id in asleep:
                readings.append(Reading(group.device, now_s, {channels.ASLEEP: 1.0}))
            elif has_temperature(values := self._values(group, contents)):
                self._add_power(group.device.id, now_s, values)
                readings.append(Reading(group.device, now_s, values))
        if readings:
            return readings
        self._scanned_s = None
        if self.problems:
            raise self.problems[0]
        raise SourceError(
            "absent",
            f"no thermal zone or hwmon temperature under {self._root}",
            "Virtual machines have none; on real hardware, load the sensor's kernel module",
        )

    def close(self) -> None:
        self._reader.close()

    def _scan(self) -> None:
        try:
            groups = scan(self._root, self._host, self._names, self._groups)
        except OSError as error:
            raise _problem(str(error.filename), error) from None
        known = {group.device: group.device for group in self._groups}
        for group in groups:
            group.device = known.get(group.device, group.device)
            group.inputs = [found for found in group.inputs if not self._is_ignored(found.channel)]
        self._groups = [group for group in groups if any(map(_is_temperature, group.inputs))]
        present = {(group.device.id, found.channel) for group in groups for found in group.inputs}
        self._vanished = [
            SourceError("lost", f"{channel} of {device_id} has left {self._root}")
            for device_id, channel in sorted(self._has_answered - present)
        ]

    def _sleeping_gpus(self) -> set[str]:
        ids = {path: each.device.id for each in self._groups if (path := each.runtime_status_path)}
        return {
            ids[path]
            for path, status in self._reader.read(list(ids)).items()
            if isinstance(status, bytes) and is_asleep(status.strip(PADDING).decode("latin-1"))
        }

    def _add_power(self, device_id: str, now_s: float, values: dict[str, float]) -> None:
        if channels.ENERGY_J in values and channels.POWER_W not in values:
            power_w = self._meters[device_id].power_w(now_s, values[channels.ENERGY_J])
            if power_w is not None:
                add_with_family(values, channels.POWER_W, power_w)

    def _values(self, group: SensorGroup, contents: Contents) -> dict[str, float]:
        values: dict[str, float] = {}
        for found in group.inputs:
            try:
                value = int(_content(contents[found.path]).strip(PADDING)) / found.divisor
                if not is_valid(found.channel, value) or _is_open_input(found, value):
                    raise ValueError
            except (OSError, ValueError, OverflowError) as error:
                self._note_failure(group, found, error)
                continue
            add_with_family(values, found.channel, value)
            if _is_temperature(found):
                self._has_answered.add((group.device.id, found.channel))
        if group.gpu_metrics_path:
            self._add_regulators(values, group.gpu_metrics_path, contents)
        die_from_hotspot(values)
        return values

    def _note_failure(self, group: SensorGroup, found: Input, error: Exception) -> None:
        if isinstance(error, FileNotFoundError):
            self._scanned_s = None  # a reloaded driver comes back under another number
        # Firmware lists spare inputs that never hold a temperature. Those are no fault.
        is_spare = (group.device.id, found.channel) not in self._has_answered
        if _is_temperature(found) and (isinstance(error, OSError) or not is_spare):
            self.problems.append(_problem(f"{found.channel} ({found.path})", error))

    def _add_regulators(self, values: dict[str, float], path: str, contents: Contents) -> None:
        try:
            for channel, value_c in regulator_temperatures(_content(contents[path])).items():
                if not self._is_ignored(channel):
                    add_with_family(values, channel, value_c)
        except OSError as error:
            self.problems.append(_problem(path, error))
        except ValueError as error:
            self.problems.append(SourceError("absent", f"no VRM temperature from {path}: {error}"))


def _paths_of(group: SensorGroup) -> list[str]:
    paths = [found.path for found in group.inputs]
    return [*paths, group.gpu_metrics_path] if group.gpu_metrics_path else paths


def _content(outcome: bytes | OSError) -> bytes:
    if isinstance(outcome, OSError):
        raise outcome
    return outcome


def _is_temperature(found: Input) -> bool:
    return channels.kind(found.channel) == "temperature"


def _is_open_input(found: Input, value: float) -> bool:
    return found.may_float and value == OPEN_INPUT_C


def _problem(subject: str, error: Exception) -> SourceError:
    if isinstance(error, PermissionError):
        fix = "Run as a user who may read it, or allow it in the container's or unit's policy"
        return SourceError("forbidden", f"{subject}: {error.strerror}", fix)
    if isinstance(error, TimeoutError | BlockingIOError):
        return SourceError("hung", f"{subject}: {error.strerror}")
    if isinstance(error, FileNotFoundError):
        return SourceError("lost", f"{subject}: the file has gone")
    cause = error.strerror if isinstance(error, OSError) else "it holds no valid temperature"
    return SourceError("failed", f"{subject}: {cause}")


def open_spec(root: str, settings: SourcesSettings) -> list[SysfsSource]:
    return [SysfsSource(Path(root or "/sys").expanduser(), settings)]
