"""InfluxDB's line protocol, as Telegraf's nvidia_smi, amd_rocm_smi and prometheus inputs write."""

import re
from collections.abc import Iterator

from thermoledger.logs.files.lines import Block, numbered_lines
from thermoledger.logs.gathering.recording import LogFile
from thermoledger.logs.options import quoted
from thermoledger.logs.rows.records import Record, Records
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.text import printable

MAX_INPUTS = 100
_WORD = r"(?:[^ ,=\\\"]|\\.)++"
_TEXT = r'"(?:[^"\\]|\\.)*+"'
_PAIR = rf"({_WORD})=({_TEXT}|{_WORD})"
_PAIRS = re.compile(_PAIR)
# `telegraf --test` starts each line with "> ".
_POINT = re.compile(
    rf"(?:> )?(?P<measurement>{_WORD})(?P<tags>(?:,{_PAIR})*+) "
    rf"(?P<fields>{_PAIR}(?:,{_PAIR})*+)(?: (?P<time>\d{{9,19}}))?"
)
_OF_A_GPU = re.compile(r"gpu|nvidia|nvml|dcgm|rocm", re.IGNORECASE)
# Where a measurement is one metric, its only field has one of these names.
_LONE_FIELDS = ("value", "gauge", "counter")


def recognises(first: Block) -> bool:
    lines = [line.strip() for line in first.opening_lines()[:20] if not line.startswith("#")]
    points = [point for line in lines if (point := _POINT.fullmatch(line))]
    return 2 * sum(bool(point["tags"] or point["time"]) for point in points) >= max(1, len(lines))


def read(file: LogFile, first: Block, others: Iterator[Block]) -> None:
    # Each input has its own names for the same things, so each is a table of its own.
    tables: dict[str, Records] = {}
    for number, line in numbered_lines(first, others):
        if point := _POINT.fullmatch(line.strip()):
            if record := _record(file, point):
                source = point["measurement"].partition("_")[0]
                if source not in tables:
                    if len(tables) == MAX_INPUTS:
                        raise ThermoledgerError(
                            f"{file.name}:{number}: more than {MAX_INPUTS} kinds of measurement"
                        )
                    tables[source] = Records(file)
                tables[source].add(number, record)
        elif "=" in line and not line.startswith("#"):
            file.skip(number, f"{quoted(line)} is not a point of InfluxDB's line protocol")
    for records in tables.values():
        records.flush()


def _record(file: LogFile, point: re.Match[str]) -> Record | None:
    measurement, tags = _plain(point["measurement"]), _pairs(point["tags"])
    fields = {
        measurement if key in _LONE_FIELDS else key: re.sub(r"(?<=\d)[iu]$", "", value)
        for key, value in _pairs(point["fields"]).items()
    }
    # The same file holds the CPU's and the disks' `temp` too.
    if not _OF_A_GPU.search(" ".join([measurement, *tags, *fields])):
        for key in fields:
            meaning = file.roles.meaning(key)
            if meaning and meaning.is_temperature and not file.roles.stated(key):
                file.leave_out(f"{measurement}.{key}")
        if not any(map(file.roles.stated, fields)):
            return None
    if re.fullmatch(r"card\d+", tags.get("name", "")):  # AMD's, whose `gpu_id` is the model's
        tags = {"index": tags["name"], "host": tags.get("host", "")}
    when = {"timestamp": point["time"]} if point["time"] else {}
    return {**tags, **fields, **when}


def _pairs(text: str) -> dict[str, str]:
    return {_plain(key): _plain(value.strip('"')) for key, value in _PAIRS.findall(text)}


def _plain(text: str) -> str:
    return printable(re.sub(r"\\(.)", r"\1", text) if "\\" in text else text)
