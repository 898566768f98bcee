"""The answer to `GET /api/v1/guard`: its type, its writer and its one reader.

The gate uses this, so it needs only the standard library. The reader ignores keys that it does
not know, and gives a default for all but `state` and `age_s`, so versions can be mixed.
"""

import dataclasses
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from thermoledger.model.channels import is_possible_temperature
from thermoledger.model.devices import Device, Limits
from thermoledger.model.errors import ThermoledgerError

PATH = "/api/v1/guard"
FORMAT = 1
STALE_INTERVALS = 3
MAX_ANSWER_BYTES = 1 << 20

_LIMITS = tuple(field.name for field in dataclasses.fields(Limits))
_LATEST_S = 1e11  # later than this is no date
_T = TypeVar("_T")


class NotAGuardStatus(ThermoledgerError):
    """The answer is not a guard's. The message says which part is wrong."""


@dataclass(frozen=True, slots=True)
class GuardReading:
    device: Device
    values: Mapping[str, float]
    # Ages, not times, cross the network, so two hosts' clocks need not agree.
    age_s: float
    resolution_s: float | None = None


@dataclass(frozen=True, slots=True)
class GroupStatus:
    """What a box's own sensors ask of its peers, leaving out what it took over from them."""

    needs_stop: bool
    is_ready: bool
    clock_cap_mhz: int | None

    @property
    def stage(self) -> str:
        """A peer passes it back as `?unless=STAGE&wait_s=S`, to be answered once it changes."""
        return "stop" if self.needs_stop else "ready" if self.is_ready else "wait"


@dataclass(frozen=True, slots=True)
class LastPowerOff:
    """When the machine last went down without stopping its guard."""

    time_s: float
    points_to_heat: bool
    reason: str


@dataclass(frozen=True, slots=True, kw_only=True)
class GuardStatus:
    host: str
    state: str  # normal, warning, critical or blind
    reason: str
    armed: bool
    profile: str
    interval_s: float
    age_s: float  # since the guard's last poll
    device_ids: tuple[str, ...]
    hottest_c: float | None
    clock_cap_mhz: int | None
    readings: tuple[GuardReading, ...]
    owed: tuple[str, ...] = ()  # starts and undos that are due and keep failing
    stopped_engines: tuple[str, ...] = ()
    run_id: str = ""  # lets a guard know itself among its peers
    group: GroupStatus | None = None
    # For each engine: left_alone, stopping, stopped, stop_failed or start_failed.
    engines: Mapping[str, str] | None = None
    ceiling_c: float | None = None  # the one that its own governor holds
    power_off: LastPowerOff | None = None

    @property
    def fresh_for_s(self) -> float:
        """How much longer the answer may be believed. Below zero, it is stale."""
        return STALE_INTERVALS * self.interval_s - self.age_s


def status_url(guard_url: str) -> str:
    """Takes the guard's address, with or without the path."""
    return guard_url.rstrip("/").removesuffix(PATH) + PATH


def status_document(status: GuardStatus) -> dict[str, object]:
    readings = [
        dataclasses.asdict(reading.device)
        | {
            "labels": dict(reading.device.labels),
            "age_s": reading.age_s,
            "resolution_s": reading.resolution_s,
            "values": reading.values,
        }
        for reading in status.readings
    ]
    fields = {field.name: getattr(status, field.name) for field in dataclasses.fields(status)}
    parts = {"group": status.group, "power_off": status.power_off}
    nested = {name: part and dataclasses.asdict(part) for name, part in parts.items()}
    return {"format": FORMAT, **fields, **nested, "readings": readings}


def read_status(content: bytes) -> GuardStatus:
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        raise NotAGuardStatus("the answer is not JSON") from None
    state, age_s = _typed(document, "state", str), _number(document, "age_s")
    if state is None or age_s is None:
        raise NotAGuardStatus("the answer lacks `state` or `age_s`")
    hottest_c, engines = _number(document, "hottest_c"), _typed(document, "engines", dict)
    return GuardStatus(
        host=_typed(document, "host", str) or "",
        state=state,
        reason=_typed(document, "reason", str) or "",
        armed=_typed(document, "armed", bool) or False,
        profile=_typed(document, "profile", str) or "",
        interval_s=_number(document, "interval_s") or 1.0,
        age_s=max(age_s, 0.0),
        device_ids=_texts(document, "device_ids"),
        hottest_c=hottest_c if is_possible_temperature(hottest_c or 0.0) else None,
        clock_cap_mhz=_typed(document, "clock_cap_mhz", int),
        readings=tuple(map(_reading, _typed(document, "readings", list) or ())),
        owed=_texts(document, "owed"),
        stopped_engines=_texts(document, "stopped_engines"),
        run_id=_typed(document, "run_id", str) or "",
        group=_group(_typed(document, "group", dict)),
        engines=engines and {spec: _typed(engines, spec, str) or "" for spec in engines},
        ceiling_c=_number(document, "ceiling_c"),
        power_off=_power_off(_typed(document, "power_off", dict)),
    )


def _power_off(entry: Any) -> LastPowerOff | None:
    if entry is None or not 0 < (time_s := _number(entry, "time_s") or 0.0) < _LATEST_S:
        return None
    points_to_heat = _typed(entry, "points_to_heat", bool) or False
    return LastPowerOff(time_s, points_to_heat, _typed(entry, "reason", str) or "")


def _group(entry: Any) -> GroupStatus | None:
    if entry is None:
        return None
    needs_stop, is_ready = (_typed(entry, key, bool) or False for key in ("needs_stop", "is_ready"))
    return GroupStatus(needs_stop, is_ready, _typed(entry, "clock_cap_mhz", int))


def _texts(document: Any, key: str) -> tuple[str, ...]:
    texts = tuple(_typed(document, key, list) or ())
    if not all(isinstance(each, str) for each in texts):
        raise NotAGuardStatus(f"`{key}` must hold text")
    return texts


def _reading(entry: Any) -> GuardReading:
    device_id = _typed(entry, "id", str)
    if not device_id:
        raise NotAGuardStatus("a reading lacks `id`")
    limits, labels, values = (_typed(entry, k, dict) or {} for k in ("limits", "labels", "values"))
    device = Device(
        id=device_id,
        kind="host" if entry.get("kind") == "host" else "gpu",
        host=_typed(entry, "host", str),
        index=_typed(entry, "index", int),
        name=_typed(entry, "name", str),
        identity="position" if entry.get("identity") == "position" else "hardware",
        limits=Limits(*(_number(limits, name) for name in _LIMITS)),
        labels=tuple((key, _typed(labels, key, str) or "") for key in labels),
    )
    return GuardReading(
        device,
        {channel: value for channel in values if (value := _number(values, channel)) is not None},
        max(_number(entry, "age_s") or 0.0, 0.0),
        _number(entry, "resolution_s"),
    )


def _value(document: Any, key: str, *types: type) -> Any:
    if not isinstance(document, dict):
        raise NotAGuardStatus("a JSON object was expected")
    value = document.get(key)
    if value is not None and type(value) not in types:
        raise NotAGuardStatus(f"{key[:40]!a} has the wrong type")
    if isinstance(value, str) and not value.isascii():
        return value.encode(errors="replace").decode()  # JSON can spell half a surrogate pair.
    return value


def _typed(document: Any, key: str, wanted: type[_T]) -> _T | None:
    value: _T | None = _value(document, key, wanted)
    return value


def _number(document: Any, key: str) -> float | None:
    """None where it is missing or not finite."""
    value = _value(document, key, int, float)
    try:
        return float(value) if value is not None and math.isfinite(value) else None
    except OverflowError:
        return None
