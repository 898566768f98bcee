"""The table of formats. A file's format is told from its content, never from its name.

To add a format, write a module with `recognises` and `read`, and give it a row in `FORMATS`.
A tool that writes an ordinary table with names of its own needs only `meaning_of`, and a row in
`COLUMN_DIALECTS`.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from thermoledger.logs.files.archives import Peekable
from thermoledger.logs.files.lines import Block, read_blocks
from thermoledger.logs.formats import (
    afterburner,
    black_box,
    frames,
    gpu_burn,
    grafana,
    hwinfo,
    influx,
    json_records,
    scrapes,
    smi_query,
    smi_screen,
    smi_xml,
    tegrastats,
    wandb,
    xpu_smi,
)
from thermoledger.logs.formats.delimited import reader as delimited
from thermoledger.logs.gathering.recording import LogFile
from thermoledger.logs.options import NoTemperatureError


class Format(NamedTuple):
    # Given the file's first block of lines.
    recognises: Callable[[Block], bool]
    # Given that block and the others, it adds their readings to the file.
    read: Callable[[LogFile, Block, Iterator[Block]], None]


# The first row that recognises a file reads it.
FORMATS = (
    Format(black_box.recognises, black_box.refuse_packed),
    Format(smi_xml.recognises, smi_xml.read),
    Format(scrapes.recognises, scrapes.read),
    Format(json_records.recognises, json_records.read),
    Format(gpu_burn.recognises, gpu_burn.read),
    Format(smi_query.recognises, smi_query.read),
    Format(smi_screen.recognises, smi_screen.read),
    Format(tegrastats.recognises, tegrastats.read),
    Format(afterburner.recognises, afterburner.read),
    Format(hwinfo.recognises, hwinfo.read),
    Format(influx.recognises, influx.read),
    Format(lambda _: True, delimited.read),
)
# Each is asked what a column's name means, before the general rules are.
COLUMN_DIALECTS = (grafana.meaning_of, wandb.meaning_of, xpu_smi.meaning_of)


def read_content(file: LogFile, stream: Peekable) -> None:
    if stream.head.startswith(frames.PARQUET_MAGIC):
        frames.read_parquet(file, stream)
        return
    others = read_blocks(file.name, stream)
    first = next(others, None)
    if first is None or first.data.isspace():
        raise NoTemperatureError(f"{file.name}: is empty")
    next(each for each in FORMATS if each.recognises(first)).read(file, first, others)
