"""The user's own fleet as a scenario, from the models that `report` or the ledger fitted.

Each GPU keeps its fitted model, its throttling temperature and its debt. Its power is scaled to its
power limit, or else to the peak that the log implies. The engine's speeds stay the built-in ones.
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import msgspec

from thermoledger.model import channels
from thermoledger.model.devices import Limits
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.sensors import stated_limit_c
from thermoledger.sim.engine import Hardware
from thermoledger.sim.scenarios import GB10, H100, Gpu, Scenario

MAX_GPUS = 256
MAX_FILE_BYTES = 64 << 20

_Celsius = Annotated[float, msgspec.Meta(ge=-100, le=150)]
_Positive = Annotated[float, msgspec.Meta(ge=1e-6, le=1e6)]
_Poles = Annotated[list[_Positive], msgspec.Meta(min_length=1, max_length=2)]
_Resistance = Annotated[float, msgspec.Meta(ge=1e-6, le=10)]


class _Model(msgspec.Struct):
    inlet_c: _Celsius
    resistances_k_per_w: Annotated[list[_Resistance], msgspec.Meta(min_length=1, max_length=2)]
    time_constants_s: _Poles


class _Limits(msgspec.Struct):
    max_operating_c: _Celsius | None = None
    slowdown_c: _Celsius | None = None
    power_limit_w: Annotated[float, msgspec.Meta(ge=1, le=10_000)] | None = None


class _Sensor(msgspec.Struct):
    peak_c: _Celsius


class _Device(msgspec.Struct):
    id: str
    name: str | None = None
    debt_minutes: Annotated[float, msgspec.Meta(ge=0, le=1e9)] | None = None
    model: _Model | None = None
    limits: _Limits = msgspec.field(default_factory=_Limits)
    sensors: dict[str, _Sensor] = {}


class _Fleet(msgspec.Struct):
    devices: list[_Device]


def read_fleet(path: Path) -> object:
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise ThermoledgerError(f"{path}: a fleet's file may be 64 MiB at most")
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ThermoledgerError(
            f"{path}: not the output of `report --json` or `status --json`: {error}"
        ) from None


def fleet_scenario(document: object, origin: str) -> tuple[Scenario, list[str]]:
    """The scenario, and the ids of the GPUs that are left out for lack of a model."""
    try:
        devices = msgspec.convert(document, _Fleet).devices
    except msgspec.ValidationError as error:
        raise ThermoledgerError(f"{origin}: {error}") from None
    fitted = [(each, each.model) for each in sorted(devices, key=lambda d: d.id) if each.model]
    if not fitted:
        raise ThermoledgerError(
            f"{origin}: no GPU has a fitted model; that takes power and temperature readings "
            "over several minutes of changing load"
        )
    if len(fitted) > MAX_GPUS:
        raise ThermoledgerError(
            f"{origin}: {len(fitted):,} GPUs, and the simulator takes {MAX_GPUS}; "
            "pass --fleet a file that has one pool of them"
        )
    if len({device.id for device, _ in fitted}) < len(fitted):
        raise ThermoledgerError(f"{origin}: two devices have the same id")
    # GPUs of one kind can all draw what the busiest of them has drawn.
    peaks_w: dict[str | None, float] = {}
    for device, model in fitted:
        peaks_w[device.name] = max(peaks_w.get(device.name, 0.0), _seen_peak_w(device, model))
    gpus = tuple(_gpu(device, model, peaks_w[device.name]) for device, model in fitted)
    return Scenario(gpus), [each.id for each in devices if not each.model]


def _seen_peak_w(device: _Device, model: _Model) -> float:
    die = device.sensors.get("die")
    return (die.peak_c - model.inlet_c) / sum(model.resistances_k_per_w) if die else 0.0


def _gpu(device: _Device, model: _Model, seen_peak_w: float) -> Gpu:
    *fast, slow = model.resistances_k_per_w
    return Gpu(
        device.id,
        model.inlet_c,
        (sum(fast), slow),
        (model.time_constants_s[0], model.time_constants_s[-1]),
        _hardware(device, seen_peak_w),
        device.debt_minutes or 0.0,
    )


def _hardware(device: _Device, seen_peak_w: float) -> Hardware:
    """A built-in engine's speeds, with its powers scaled to this GPU's peak."""
    like = GB10 if "GB10" in (device.name or "") else H100
    limits = device.limits
    scale = (limits.power_limit_w or seen_peak_w or like.prefill_w) / like.prefill_w
    return replace(
        like,
        idle_w=scale * like.idle_w,
        decode_w=scale * like.decode_w,
        full_batch_extra_w=scale * like.full_batch_extra_w,
        prefill_w=scale * like.prefill_w,
        throttle_c=stated_limit_c(channels.DIE, Limits(limits.max_operating_c, limits.slowdown_c))
        or like.throttle_c,
    )
