"""Tells a file's format from its content, and hands it to that format's reader."""

import re
from itertools import chain
from pathlib import Path

from thermoledger.logs import json_logs, scrapes, smi_xml
from thermoledger.logs.delimited import DelimitedReader
from thermoledger.logs.inputs import Readable
from thermoledger.logs.options import NoTemperatureError
from thermoledger.logs.recording import LogFile
from thermoledger.logs.snapshots import Snapshots
from thermoledger.logs.text import Block, read_blocks
from thermoledger.model.errors import ThermoledgerError
from thermoledger.sources.files import black_box

TELLING_LINES = 200

_QUERY_BANNER = b"==NVSMI LOG=="
_OUTPUTS = {
    "-q": _QUERY_BANNER,
    "CSV": rb"(?m)^[\w.]+(?: \[\w+\])?, .*temperature\.gpu",
    "dmon": rb"(?m)^# ?gpu +pwr +g?temp",
}


def read_content(file: LogFile, stream: Readable) -> None:
    others = read_blocks(file.name, stream)
    first = next(others, None)
    if first is None or first.data.isspace():
        raise NoTemperatureError(f"{file.name}: is empty")
    start = first.cut(0, TELLING_LINES)
    lines = [line for line in start.lines() if line.strip()]
    blocks = chain([first], others)
    if black_box.MAGIC in start.data:
        raise ThermoledgerError(f"{file.name}: is a guard's black box; unpack it and give its path")
    if smi_xml.is_smi_xml(start.data):
        smi_xml.XmlReader(file).read(blocks)
    elif scrapes.is_scrape(lines):
        scrapes.ScrapeReader(file).read(blocks)
    elif json_logs.is_json(lines):
        json_logs.JsonReader(file).read(lines, blocks)
    else:
        _refuse_prose(file.name, first, start)
        DelimitedReader(file).read(first, others)


def read_black_box(file: LogFile, path: Path) -> None:
    snapshots = Snapshots(file)
    snapshots.add(black_box.read_black_box(path))
    snapshots.flush()


def _refuse_prose(name: str, first: Block, start: Block) -> None:
    """What nvidia-smi prints for people, alone or pasted together with its other outputs."""
    if _QUERY_BANNER not in first.data:
        if b"| NVIDIA-SMI " in start.data and b"temperature.gpu" not in start.data:
            raise NoTemperatureError(
                f"{name}: is nvidia-smi's screen, not a log; use --query-gpu with --format=csv"
            )
        return
    places = [
        f"{kind} at line {first.ends.searchsorted(found.start()) + 1}"
        for kind, pattern in _OUTPUTS.items()
        if (found := re.search(pattern, first.data))
    ]
    if len(places) > 1:
        raise NoTemperatureError(
            f"{name}: mixes the output of several nvidia-smi commands ({', '.join(places)}); "
            "save the CSV or the dmon part as a file of its own"
        )
    raise NoTemperatureError(f"{name}: is the text of `nvidia-smi -q`; add -x to get XML")
