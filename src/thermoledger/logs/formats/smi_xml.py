"""`nvidia-smi -q -x`, once or in a loop.

A loop writes one document after another, and may be stopped within one, so each GPU's element is
cut out and parsed by itself.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from thermoledger.logs.files.lines import Block
from thermoledger.logs.gathering.recording import LogFile
from thermoledger.logs.rows.records import Record, Records
from thermoledger.model.errors import ThermoledgerError

MAX_ELEMENT_BYTES = 4 << 20

_MARK = re.compile(rb"<nvidia_smi_log[\s>]|<timestamp>([^<]{0,80})<|<gpu[\s>]|</gpu\s*>")
_POWER = ("gpu_power_readings", "power_readings")
_REASONS = ("clocks_event_reasons/clocks_event", "clocks_throttle_reasons/clocks_throttle")
_COUNTERS = "clocks_event_reasons_counters/clocks_event_reasons_counters"
# By the name of the CSV column that says the same: where each driver generation puts it.
_PATHS = {
    "uuid": ["uuid"],
    "serial": ["serial"],
    "name": ["product_name"],
    "temperature.gpu": ["temperature/gpu_temp"],
    "temperature.memory": ["temperature/memory_temp"],
    "power.draw": [f"{parent}/power_draw" for parent in _POWER],
    "power.draw.average": ["gpu_power_readings/average_power_draw"],
    "power.draw.instant": ["gpu_power_readings/instant_power_draw"],
    "clocks.sm": ["clocks/sm_clock"],
    "utilization.gpu": ["utilization/gpu_util"],
    "fan.speed": ["fan_speed"],
    "memory.free": ["fb_memory_usage/free"],
    **{
        reason: [f"{parent}_reason_{reason}" for parent in _REASONS]
        for reason in (
            "sw_thermal_slowdown",
            "hw_thermal_slowdown",
            "sw_power_cap",
            "hw_power_brake_slowdown",
        )
    },
    "reasons_counters.sw_thermal_slowdown": [f"{_COUNTERS}_sw_therm_slowdown"],
    "reasons_counters.hw_thermal_slowdown": [f"{_COUNTERS}_hw_therm_slowdown"],
    "reasons_counters.sw_power_cap": [f"{_COUNTERS}_sw_power_cap"],
    "remapped_rows.correctable": ["remapped_rows/remapped_row_corr"],
    "remapped_rows.uncorrectable": ["remapped_rows/remapped_row_unc"],
    "shutdown_c": ["temperature/gpu_temp_max_threshold"],
    "slowdown_c": ["temperature/gpu_temp_slow_threshold"],
    "max_operating_c": ["temperature/gpu_temp_max_gpu_threshold"],
    "memory_max_c": ["temperature/gpu_temp_max_mem_threshold"],
    "power_limit_w": ["gpu_power_readings/current_power_limit", "power_readings/power_limit"],
    "max_clock_mhz": ["max_clocks/sm_clock"],
}
_ECC_TAGS = {
    "ecc_corrected": r"[sd]ram_correctable",
    "ecc_uncorrected": r"[sd]ram_uncorrectable(_parity|_secded)?",
}


def recognises(first: Block) -> bool:
    return b"<nvidia_smi_log" in first.opening().data


def read(file: LogFile, first: Block, others: Iterator[Block]) -> None:
    XmlReader(file).read(chain([first], others))


class XmlReader:
    def __init__(self, file: LogFile) -> None:
        self._file = file
        self._records = Records(file)
        self._timestamp: str | None = None
        self._index = -1

    def read(self, blocks: Iterable[Block]) -> None:
        unfinished, line = b"", 1
        for block in blocks:
            unfinished, line = self._scan(unfinished + block.data, line)
            if len(unfinished) > MAX_ELEMENT_BYTES:
                raise ThermoledgerError(f"{self._file.name}:{line}: <gpu> is longer than 4 MiB")
        if unfinished:
            self._file.skip(line, "the file ends inside <gpu>")
        self._records.finish()

    def _scan(self, data: bytes, line: int) -> tuple[bytes, int]:
        """Returns the element that is still open at the end, and the line that follows on."""
        opened, counted = None, 0
        for mark in _MARK.finditer(data):
            if mark[0].startswith(b"</"):
                if opened is not None:
                    self._take(data[opened : mark.end()], line)
                opened = None
            elif mark[1] is not None:
                if opened is None:  # inside a GPU, timestamps date other things
                    self._timestamp, self._index = mark[1].decode(), -1
            else:
                if opened is not None:
                    self._file.skip(line, "<gpu> is not closed")
                    self._index += 1
                line, counted = line + data.count(b"\n", counted, mark.start()), mark.start()
                opened = mark.start() if mark[0].startswith(b"<gpu") else None
                if opened is None:
                    self._timestamp, self._index = None, -1
        if opened is None:
            return b"", line + data.count(b"\n", counted)
        return data[opened:], line

    def _take(self, text: bytes, line: int) -> None:
        self._index += 1
        try:
            gpu = fromstring(text.decode())
        except (ParseError, DefusedXmlException) as error:
            self._file.skip(line, f"<gpu> is damaged ({str(error).partition(':')[0]})")
            return
        record = _record(gpu) | {"index": str(self._index)}
        if self._timestamp is not None:
            record["timestamp"] = self._timestamp
        self._records.add(line, record)


def _record(gpu: Element) -> Record:
    record: Record = {
        name: next(filter(None, map(gpu.findtext, paths)), None) for name, paths in _PATHS.items()
    }
    for name, tags in _ECC_TAGS.items():
        counts = [
            int(text)
            for element in gpu.iterfind("ecc_errors/aggregate/*")
            if re.fullmatch(tags, element.tag)
            and re.fullmatch(r"\d{1,18}", text := (element.text or "").strip())
        ]
        record[name] = str(sum(counts)) if counts else None
    return record
