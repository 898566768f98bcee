"""Saved scrapes of an exporter: one, many in a row, or a dump with a time on every sample."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from thermoledger.logs.dates import parse_stamp
from thermoledger.logs.files.lines import Block
from thermoledger.logs.gathering.recording import LogFile
from thermoledger.logs.options import NoTemperatureError, quoted
from thermoledger.logs.rows.snapshots import UNTIMED, Snapshots
from thermoledger.model.errors import ThermoledgerError
from thermoledger.sources.exporters import ScrapeParser
from thermoledger.sources.validation import has_temperature

# Samples that carry their own times are parsed in batches of about this size.
BATCH_LINES = 20_000
MAX_SCRAPE_LINES = 500_000

_SAMPLE = re.compile(r"([A-Za-z_:][\w:]*(?:\{.*\})?)\s+(?:[-+.\deE]+|NaN|[-+]?Inf)(\s+[-+.\deE]+)?")


def recognises(first: Block) -> bool:
    lines = first.opening_lines()
    samples = (line for line in map(str.strip, lines) if "_" in line and _SAMPLE.fullmatch(line))
    typed = any(line.lstrip().startswith(("# TYPE ", "# HELP ")) for line in lines)
    return any(typed or '="' in sample for sample in samples)


def read(file: LogFile, first: Block, others: Iterator[Block]) -> None:
    ScrapeReader(file).read(chain([first], others))


class ScrapeReader:
    def __init__(self, file: LogFile) -> None:
        self._file = file
        self._parser = ScrapeParser(file.options.host)
        self._snapshots = Snapshots(file)
        self._lines: dict[int, str] = {}  # of the current scrape, by line number
        self._series: set[str] = set()
        self._time_s = UNTIMED
        self._is_dump = self._has_temperature = False

    def read(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            for number, line in enumerate(block.lines(), block.first_line):
                self._take(number, line.strip())
        self._end_scrape()
        self._snapshots.flush()
        if not self._has_temperature:
            raise NoTemperatureError(
                f"{self._file.name}: the scrape has no usable temperature from dcgm-exporter, "
                "nvidia_gpu_exporter, node_exporter (hwmon, thermal zones) or AMD's exporter"
            )

    def _take(self, number: int, line: str) -> None:
        if sample := _SAMPLE.fullmatch(line):
            # A series comes once in a scrape, so its return begins the next.
            may_end = not sample[2] or len(self._lines) >= BATCH_LINES
            if may_end and sample[1] in self._series:
                self._end_scrape()
            if len(self._lines) == MAX_SCRAPE_LINES:
                raise ThermoledgerError(
                    f"{self._file.name}:{number}: a scrape may have {MAX_SCRAPE_LINES:,} series"
                )
            self._is_dump |= bool(sample[2])
            self._series.add(sample[1])
            self._lines[number] = line
        elif line.startswith(("# HELP", "# TYPE")) or not re.search(r"\w", line):
            return
        elif (time_s := parse_stamp(line.lstrip("# "), self._file.options)) is not None:
            self._end_scrape()
            self._time_s = time_s
        elif not line.startswith("#"):
            self._file.skip(number, f"{quoted(line)} is not a sample")

    def _end_scrape(self) -> None:
        if not self._lines:
            return
        text = "\n".join(self._lines.values())
        # In a dump, a device's temperatures may all be in another batch.
        readings = self._parser.parse(text, self._time_s, keep_all=self._is_dump)
        self._has_temperature |= any(has_temperature(reading.values) for reading in readings)
        numbers = list(self._lines)
        for place in self._parser.skipped_lines:
            number = numbers[place - 1]
            self._file.skip(number, f"{quoted(self._lines[number])} is not a sample")
        latest_s = max((reading.time_s for reading in readings), default=UNTIMED)
        for reading in readings:
            if reading.time_s == UNTIMED:
                reading.time_s = latest_s
            if reading.time_s != UNTIMED and has_temperature(reading.values):
                self._file.notes.runs.see(reading.device.id, reading.workloads, reading.time_s)
        self._snapshots.add(readings)
        self._lines, self._series = {}, set()
