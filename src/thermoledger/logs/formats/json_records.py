"""JSON: a record on each line, an array of records, or saved Redfish answers."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from thermoledger.logs.columns.names import TIME
from thermoledger.logs.dates import parse_time
from thermoledger.logs.files.lines import MAX_DOCUMENT_BYTES, Block
from thermoledger.logs.gathering.recording import LogFile
from thermoledger.logs.options import quoted
from thermoledger.logs.rows.records import Record, Records
from thermoledger.logs.rows.snapshots import UNTIMED, Snapshots
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.text import printable
from thermoledger.sources import redfish
from thermoledger.sources.redfish.documents import sensors_in

MAX_DEPTH = 16
_BETWEEN_DOCUMENTS = re.compile(r"[\s,]*")


def recognises(first: Block) -> bool:
    # The first line may be torn, or a title.
    start = "\n".join(line.strip() for line in first.opening_lines()[:5])
    return bool(re.search(r'^(\[\s*)?\{\s*"', start, re.MULTILINE))


def read(file: LogFile, first: Block, others: Iterator[Block]) -> None:
    JsonReader(file).read(first.opening_lines(), chain([first], others))


class JsonReader:
    def __init__(self, file: LogFile) -> None:
        self._file = file
        self._records = Records(file)
        self._snapshots = Snapshots(file)
        self._decoder = json.JSONDecoder(strict=False)

    def read(self, first_lines: list[str], blocks: Iterable[Block]) -> None:
        one_a_line = any(re.match(r"(\[\s*)?\{.*[}\]],?\s*$", line) for line in first_lines[:5])
        for line, document in self._lines(blocks) if one_a_line else self._documents(blocks):
            for item in document if isinstance(document, list) else [document]:
                self._take(line, item)
        self._records.finish()
        self._snapshots.flush()

    def _lines(self, blocks: Iterable[Block]) -> Iterator[tuple[int, Any]]:
        for block in blocks:
            for number, line in enumerate(block.lines(), block.first_line):
                text = line.strip().rstrip(",")
                if not re.search(r"\w", text) or text.startswith(("#", "//", "```")):
                    continue
                try:
                    yield number, self._decoder.decode(text)
                except (ValueError, RecursionError):
                    self._file.skip(number, f"{quoted(text)} is not JSON")

    def _documents(self, blocks: Iterable[Block]) -> Iterator[tuple[int, Any]]:
        """Documents that span lines. Each must be whole before it can be parsed."""
        name, pending, line = self._file.name, "", 1
        fault = ""
        for block in blocks:
            pending += block.data.decode()
            position = 0
            while (start := _skip_space(pending, position)) < len(pending):
                start_line = line + pending.count("\n", position, start)
                try:
                    document, end = self._decoder.raw_decode(pending, start)
                except json.JSONDecodeError as error:
                    fault_line = start_line + pending.count("\n", start, error.pos)
                    fault = f"{name}:{fault_line}: is not valid JSON ({error.msg})"
                    break
                except (ValueError, RecursionError):
                    raise ThermoledgerError(f"{name}:{start_line}: JSON too deep or long") from None
                yield start_line, document
                line, position = start_line + pending.count("\n", start, end), end
            pending = pending[position:]
            if len(pending) > MAX_DOCUMENT_BYTES:
                raise ThermoledgerError(
                    f"{name}:{line}: a JSON document must end within {MAX_DOCUMENT_BYTES >> 20} "
                    "MiB; write a longer log as JSON Lines"
                )
        if pending.strip() and line == 1:
            raise ThermoledgerError(fault)
        if pending.strip():
            self._file.skip(line + 1, "the JSON from here on is cut short or damaged")

    def _take(self, line: int, item: object) -> None:
        if not isinstance(item, dict):
            self._file.skip(line, "not a JSON object")
        elif redfish.is_redfish(item):
            host = self._file.options.host
            readings = redfish.parse_document(item, self._redfish_time(item), host)
            self._snapshots.add(readings)
            for sensor in [] if readings else sensors_in(item):
                if sensor.quantity == "temperature":
                    self._file.leave_out(sensor.name)
        else:
            for moment in self._moments(line, item):
                shared: Record = {}
                members: list[Record] = []
                self._flatten(line, moment, (), shared, members)
                for member in members or [{}]:
                    self._records.add(line, shared | member)

    def _moments(self, line: int, item: dict[str, Any]) -> Iterable[dict[str, Any]]:
        """An object is one moment, unless it holds a list of times or a list of timed samples."""
        lists = {key: value for key, value in item.items() if isinstance(value, list) and value}
        if not lists:
            return [item]
        common = {key: value for key, value in item.items() if key not in lists}
        for key, values in lists.items():
            if self._is_time(key):
                columns = {
                    name: cells for name, cells in lists.items() if len(cells) == len(values)
                }
                for name in sorted(lists.keys() - columns.keys()):
                    if self._file.roles.meaning(name):
                        raise ThermoledgerError(
                            f"{self._file.name}:{line}: {quoted(name)} and {quoted(key)} "
                            "differ in length"
                        )
                rows = zip(*columns.values(), strict=True)
                return (common | dict(zip(columns, row, strict=True)) for row in rows)
            if key.lower() not in _DEVICE_LISTS and self._is_sample(values[0]):
                untimed = {name: value for name, value in common.items() if not self._is_time(name)}
                return (untimed | sample for sample in values if isinstance(sample, dict))
        return [item]

    def _is_sample(self, item: object) -> bool:
        if not isinstance(item, dict) or not any(map(self._is_time, item)):
            return False
        is_nested = any(isinstance(value, list | dict) for value in item.values())
        return is_nested or self._file.roles.layout(list(item), by_position=False).has_temperature

    def _is_time(self, key: str) -> bool:
        meaning = self._file.roles.meaning(key)
        return meaning is not None and meaning.role == TIME

    def _redfish_time(self, document: dict[str, Any]) -> float:
        values = document.get("MetricValues")
        for holder in (document, *(values[:1] if isinstance(values, list) else ())):
            if isinstance(holder, dict) and isinstance(holder.get("Timestamp"), str):
                try:
                    return parse_time(holder["Timestamp"], self._file.options.timezone)
                except ThermoledgerError:
                    break
        return UNTIMED

    def _flatten(
        self, line: int, value: object, path: tuple[str, ...], into: Record, members: list[Record]
    ) -> None:
        """Nested keys are joined with dots. Each object in a list of devices is a member."""
        if len(path) > MAX_DEPTH:
            raise ThermoledgerError(f"{self._file.name}:{line}: JSON nested over {MAX_DEPTH} deep")
        if isinstance(value, dict):
            for key, inner in value.items():
                self._flatten(line, inner, (*path, key), into, members)
        elif not isinstance(value, list):
            into[printable(self._column_name(path))] = (
                None if value is None else printable(str(value))
            )
        elif value and isinstance(value[0], dict):
            members += self._members(line, value, path)
        elif (meaning := self._file.roles.meaning(path[-1])) and meaning.is_measured:
            for index, inner in enumerate(value):
                self._flatten(line, inner, (*path[:-1], f"gpu{index} {path[-1]}"), into, [])

    def _members(self, line: int, items: list[Any], path: tuple[str, ...]) -> Iterator[Record]:
        for position, item in enumerate(items):
            member: Record = {}
            if isinstance(item, dict):
                # Empty keys keep the count of depth without showing in names.
                self._flatten(line, item, ("",) * len(path), member, [])
            layout = self._file.roles.layout(list(member), by_position=False)
            if layout.measured or layout.metric_and_value:
                named = layout.metric_and_value or any(map(layout.first, ("index", "uuid")))
                yield member if named else {"index": str(position)} | member

    def _column_name(self, path: tuple[str, ...]) -> str:
        """The whole path, less any wrappers such as `data` that hide a known name."""
        keys = [key for key in path if key]
        while len(keys) > 1 and keys[0].lower() in _WRAPPERS:
            if self._file.roles.stated(".".join(keys)):
                break
            keys.pop(0)
        return ".".join(keys)


_DEVICE_LISTS = {"gpus", "devices", "cards", "processes"}
_WRAPPERS = {"data", "metrics", "fields", "tags", "labels", "values", "stats", "readings"}


def _skip_space(text: str, position: int) -> int:
    space = _BETWEEN_DOCUMENTS.match(text, position)
    return space.end() if space else position
