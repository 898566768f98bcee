"""What is asked of one GPU through NVML, and how often. Every field but the die is optional.

Limits that a GPU states only as margins are converted to °C from the die's temperature, so they may
start a few degrees low. A GB10 states only its margin, whose zero is taken as its limit. Software
and hardware thermal slowdown overlap, so throttle time is the larger of the two counters.
"""

from collections.abc import Sequence
from typing import Any

import pynvml

from thermoledger.model import channels
from thermoledger.model.devices import Limits, gpu_device
from thermoledger.model.readings import Reading
from thermoledger.sources.base import SourceError
from thermoledger.sources.validation import is_valid, throttle_flags, valid_values

SLOW_INTERVAL_S = 5.0
MAX_LINKS = 36
PLAUSIBLE_LIMITS_C = (50, 130)

# Field numbers, since older bindings lack some of their names.
MEMORY_TEMPERATURE = 82
LINK_COUNT = 91
POWER_CAP_NS, SOFTWARE_THERMAL_NS, HARDWARE_THERMAL_NS = 74, 269, 270
SHUTDOWN_MARGIN, SLOWDOWN_MARGIN, MAX_OPERATING_MARGIN = 193, 194, 196
COUNTER_FIELDS = {
    5: channels.ECC_CORRECTED,
    6: channels.ECC_UNCORRECTED,
    142: channels.ROWS_REMAPPED_CORRECTABLE,
    143: channels.ROWS_REMAPPED_UNCORRECTABLE,
}
LINK_FIELDS = {
    161: channels.NVLINK_REPLAY,
    162: channels.NVLINK_RECOVERY,
    163: channels.NVLINK_CRC,
    # Blackwell counts bad packets and recoveries, and no replays.
    208: channels.NVLINK_CRC,
    215: channels.NVLINK_RECOVERY,
}
_UNION_MEMBERS = dict(enumerate(("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")))
_NEVER_ANSWERS = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
_GPU_IS_GONE = (
    pynvml.NVML_ERROR_GPU_IS_LOST,
    pynvml.NVML_ERROR_RESET_REQUIRED,
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED,
    pynvml.NVML_ERROR_UNINITIALIZED,
)

Field = tuple[int, int]  # its number, and its scope (the link)


class NvmlGpu:
    def __init__(self, uuid: str, host: str) -> None:
        self.index = 0
        self.device = gpu_device(uuid=uuid, host=host)
        self._handle: Any = None
        self._unsupported: set[object] = set()
        self._slow_values: dict[str, float] = {}
        self._slow_read_s: float | None = None
        self._zero_margin_c: float | None = None

    @property
    def label(self) -> str:
        return f"GPU {self.index} ({self.device.id})"

    def attach(self, handle: Any, index: int) -> None:
        self._handle, self.index = handle, index
        self._unsupported.clear()  # support changes with the MIG and ECC modes

    def detach(self) -> None:
        self._handle = None

    def read(self, now_s: float) -> Reading:
        if self._handle is None:
            raise SourceError("lost", f"{self.label}: the driver no longer lists it")
        die_c = self._ask("GetTemperatureV", 0)
        if die_c is None:
            die_c = pynvml.nvmlDeviceGetTemperature(self._handle, 0)
        if not is_valid(channels.DIE, die_c):
            raise SourceError("failed", f"{self.label}: {die_c} °C is not a temperature")
        if self._slow_read_s is None or abs(now_s - self._slow_read_s) >= SLOW_INTERVAL_S:
            self._describe(die_c)
            self._slow_values = self._read_counters() | self._read_links()
            self._slow_read_s = now_s
        values = {channels.DIE: float(die_c)} | self._read_gauges() | self._slow_values
        return Reading(self.device, now_s, values)

    def _read_gauges(self) -> dict[str, float]:
        memory = (MEMORY_TEMPERATURE, 0)
        utilization = self._ask("GetUtilizationRates")
        values = valid_values(
            {
                channels.MEMORY: self._fields([memory]).get(memory),
                channels.POWER_W: _divided(self._ask("GetPowerUsage"), 1e3),
                channels.SM_CLOCK_MHZ: self._ask("GetClockInfo", pynvml.NVML_CLOCK_SM),
                channels.UTILIZATION_PCT: None if utilization is None else utilization.gpu,
            }
        )
        reasons = self._ask("GetCurrentClocksEventReasons")
        if reasons is None:
            reasons = self._ask("GetCurrentClocksThrottleReasons")
        return values if reasons is None else values | throttle_flags(reasons)

    def _read_counters(self) -> dict[str, float]:
        thermal = (SOFTWARE_THERMAL_NS, HARDWARE_THERMAL_NS)
        found = self._plain_fields(*COUNTER_FIELDS, *thermal, POWER_CAP_NS)
        # The two thermal slowdowns overlap, so their sum could exceed the time that passed.
        thermal_ns = max((found[number] for number in thermal if number in found), default=None)
        return valid_values(
            {channel: found.get(number) for number, channel in COUNTER_FIELDS.items()}
            | {
                channels.THERMAL_THROTTLE_S: _divided(thermal_ns, 1e9),
                channels.POWER_THROTTLE_S: _divided(found.get(POWER_CAP_NS), 1e9),
                channels.ENERGY_J: _divided(self._ask("GetTotalEnergyConsumption"), 1e3),
                channels.FAN_PCT: self._ask("GetFanSpeed"),
            }
        )

    def _read_links(self) -> dict[str, float]:
        links = range(min(MAX_LINKS, int(self._plain_fields(LINK_COUNT).get(LINK_COUNT, 0))))
        found = self._fields([(number, link) for link in links for number in LINK_FIELDS])
        return valid_values(
            {f"{LINK_FIELDS[number]}/{link}": count for (number, link), count in found.items()}
        )

    def _describe(self, die_c: float) -> None:
        device = gpu_device(
            uuid=self.device.id,
            host=self.device.host,
            index=self.index,
            name=self.device.name or self._ask("GetName"),
            limits=self._read_limits(die_c),
        )
        if device != self.device:
            self.device = device

    def _read_limits(self, die_c: float) -> Limits:
        shutdown_c, slowdown_c, memory_max_c, max_operating_c = (
            _plausible(self._ask("GetTemperatureThreshold", kind)) for kind in range(4)
        )
        relative = self._limits_from_margins(die_c)
        return Limits(
            max_operating_c=max_operating_c or relative.get(MAX_OPERATING_MARGIN),
            slowdown_c=slowdown_c or relative.get(SLOWDOWN_MARGIN),
            shutdown_c=shutdown_c or relative.get(SHUTDOWN_MARGIN),
            memory_max_c=memory_max_c,
            power_limit_w=_divided(self._ask("GetEnforcedPowerLimit"), 1e3) or None,
            max_clock_mhz=_divided(self._ask("GetMaxClockInfo", pynvml.NVML_CLOCK_SM), 1) or None,
        )

    def _limits_from_margins(self, die_c: float) -> dict[int, float | None]:
        """Newer GPUs state each limit as the margin (T.Limit) at which it applies."""
        margin_k = self._ask("GetMarginTemperature")
        if margin_k is not None and _plausible(die_c + margin_k):
            # The margin is that of whichever sensor is nearest its limit, so the die's is the
            # largest that has been seen.
            self._zero_margin_c = max(self._zero_margin_c or 0, die_c + margin_k)
        if self._zero_margin_c is None:
            return {}
        found = self._plain_fields(SHUTDOWN_MARGIN, SLOWDOWN_MARGIN, MAX_OPERATING_MARGIN)
        found.setdefault(MAX_OPERATING_MARGIN, 0)  # By definition. A GB10 states only the margin.
        return {number: _plausible(self._zero_margin_c - at_k) for number, at_k in found.items()}

    def _ask(self, function: str, *arguments: int) -> Any:
        """None where this GPU, driver or binding does not answer."""
        key = (function, arguments)
        if key in self._unsupported:
            return None
        call = getattr(pynvml, "nvmlDevice" + function, None)
        try:
            return call(self._handle, *arguments) if call else None
        except pynvml.NVMLError as error:
            self._note(error, key)
            return None

    def _plain_fields(self, *numbers: int) -> dict[int, float]:
        found = self._fields([(number, 0) for number in numbers])
        return {number: value for (number, _), value in found.items()}

    def _fields(self, wanted: Sequence[Field]) -> dict[Field, float]:
        """The call succeeds even if its entries fail, and a failed entry looks like zero."""
        fields = [field for field in wanted if field not in self._unsupported]
        try:
            entries = pynvml.nvmlDeviceGetFieldValues(self._handle, fields) if fields else []
        except pynvml.NVMLError as error:
            self._note(error, *fields)
            return {}
        found = {}
        for field, entry in zip(fields, entries, strict=True):
            if entry.nvmlReturn in _NEVER_ANSWERS:
                self._unsupported.add(field)
            elif entry.nvmlReturn == pynvml.NVML_SUCCESS and entry.valueType in _UNION_MEMBERS:
                found[field] = getattr(entry.value, _UNION_MEMBERS[entry.valueType])
        return found

    def _note(self, error: pynvml.NVMLError, *keys: object) -> None:
        if error.value in _GPU_IS_GONE:
            raise error
        if error.value in _NEVER_ANSWERS:
            self._unsupported.update(keys)


def _divided(value: float | None, divisor: float) -> float | None:
    return None if value is None else value / divisor


def _plausible(limit_c: float | None) -> float | None:
    lowest_c, highest_c = PLAUSIBLE_LIMITS_C
    return float(limit_c) if limit_c is not None and lowest_c <= limit_c <= highest_c else None
