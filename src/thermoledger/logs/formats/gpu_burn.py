"""gpu-burn's progress lines. They give the share of the run that is done, and no time."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from thermoledger.logs.columns.identity import device_of
from thermoledger.logs.columns.names import INDEX, NAME, UUID
from thermoledger.logs.dates import parse_stamp
from thermoledger.logs.files.lines import Block, numbered_lines
from thermoledger.logs.formats import smi_screen
from thermoledger.logs.formats.delimited.header import holds_table
from thermoledger.logs.gathering.recording import LogFile
from thermoledger.logs.options import quoted
from thermoledger.model import channels
from thermoledger.model.devices import Limits
from thermoledger.model.errors import ThermoledgerError
from thermoledger.sources.validation import is_valid

_MARK = "%  proc'd: "
_LONGEST_LINE = 4000
_PROGRESS = re.compile(r"\b(\d{1,3}\.\d)% +proc'd: (.*) errors: .* temps: (.*)")
_TEMPERATURE = re.compile(r"(\d{1,4}) C|--")
_GPU = re.compile(r"GPU (\d{1,4}): (.{1,100}) \(UUID: (\S+)\)")
_DURATION = re.compile(r"(?:Burning|burning) for (\d{1,9}) sec")


@dataclass
class _Run:
    gpus: dict[int, tuple[str, str]] = field(default_factory=dict)  # name and UUID, by index
    duration_s: float | None = None
    dies_c: dict[float, list[float]] = field(default_factory=dict)  # by percentage
    stamps_s: dict[float, float] = field(default_factory=dict)  # likewise
    percentage: float = 0.0


def recognises(first: Block) -> bool:
    """A table or a loop of nvidia-smi's screens beside it has power too, and goes first."""
    if _MARK.encode() not in first.data or smi_screen.is_looped(first):
        return False
    return not holds_table(first.opening_lines())


def read(file: LogFile, first: Block, others: Iterator[Block]) -> None:
    run = _Run()
    for number, line in numbered_lines(first, others):
        progress = _PROGRESS.search(line[:_LONGEST_LINE]) if _MARK in line else None
        gpu, duration = _GPU.match(line.strip()), _DURATION.search(line)
        starts_again = gpu or duration or (progress and float(progress[1]) < run.percentage)
        if run.dies_c and starts_again:
            _add(file, run)
            run = _Run(run.gpus)
        if progress and (dies_c := _temperatures(progress[2], progress[3])):
            run.percentage = float(progress[1])
            earlier_c = run.dies_c.get(run.percentage, [])
            same_gpus = len(earlier_c) == len(dies_c)
            run.dies_c[run.percentage] = list(map(max, earlier_c, dies_c)) if same_gpus else dies_c
        elif _MARK in line:
            file.skip(number, f"{quoted(line)} is torn")
        elif gpu:
            run.gpus[int(gpu[1])] = gpu[2], gpu[3]
        elif duration:
            run.duration_s = float(duration[1])
        # The last summary may come well after the run reached 100%.
        elif run.dies_c and run.percentage < 100 and (time_s := _summary_time_s(file, line)):
            run.stamps_s.setdefault(run.percentage, time_s)
    _add(file, run)


def _temperatures(speeds: str, temperatures: str) -> list[float]:
    """One for each GPU, 0 where it is not known yet; none if the line is torn."""
    dies_c = [float(found or 0) for found in _TEMPERATURE.findall(temperatures)]
    return dies_c if len(dies_c) == speeds.count(" - ") + 1 else []


def _summary_time_s(file: LogFile, line: str) -> float | None:
    return parse_stamp(line.rpartition("Summary at:")[2].strip(), file.options)


def _add(file: LogFile, run: _Run) -> None:
    start_s, duration_s = _span_s(file, run)
    for index in range(max(map(len, run.dies_c.values()), default=0)):
        # With `-i`, gpu-burn lists every GPU and does not say which one it burns.
        is_listed = all(len(dies_c) == len(run.gpus) for dies_c in run.dies_c.values())
        name, uuid = run.gpus.get(index, ("", "")) if is_listed else ("", "")
        device = device_of({INDEX: str(index), NAME: name, UUID: uuid}, file.options.host, Limits())
        known = [
            (percentage, dies_c[index])
            for percentage, dies_c in run.dies_c.items()
            if index < len(dies_c) and is_valid(channels.DIE, dies_c[index])
        ]
        if known:
            percentages, die_c = np.array(known).T
            origin_s = (file.options.start_s or 0.0) if start_s is None else start_s
            time_s = np.round(origin_s + percentages / 100 * duration_s, 3)
            file.add(device, time_s, {channels.DIE: die_c}, dated=start_s is not None)


def _span_s(file: LogFile, run: _Run) -> tuple[float | None, float]:
    """When the run began, if it has dates, and how long it was to last."""
    stamps, duration_s = list(run.stamps_s.items()), run.duration_s
    if duration_s is None and len(stamps) > 1:
        (first_pct, first_s), (last_pct, last_s) = stamps[0], stamps[-1]
        duration_s = (last_s - first_s) / (last_pct - first_pct) * 100
    if (duration_s or 0) <= 0 and len(run.dies_c) > 1:
        raise ThermoledgerError(
            f"{file.name}: gpu-burn's output has neither its line `Burning for N seconds` nor two "
            "dated summaries, so its length is unknown; add that line above the run"
        )
    duration_s = duration_s or 0.0
    return (stamps[0][1] - stamps[0][0] / 100 * duration_s if stamps else None), duration_s
