"""HWiNFO's sensor log: hundreds of columns for the whole PC, a few of them the GPU's.

Columns do not say which GPU they belong to. A footer does, but it is missing from a log that was
not closed, and commas in a drive's name shift it. So each GPU's columns are taken to begin with
its temperature, as HWiNFO lists them.
"""

import re
from collections.abc import Iterator

from thermoledger.logs.columns import names as co
from thermoledger.logs.files.lines import Block, numbered_lines
from thermoledger.logs.formats.delimited.header import split
from thermoledger.logs.gathering.recording import LogFile
from thermoledger.logs.options import NoTemperatureError, quoted
from thermoledger.logs.rows.records import Record, Records
from thermoledger.model import channels
from thermoledger.model.text import printable

_HEADER = re.compile(r'[\s"]*Date[ "]*([,;\t])[ "]*Time[ "]*\1', re.IGNORECASE)
_OWN_NAMES = re.compile(r"\[Yes/No\]|(Virtual|Physical) Memory \w+ \[|CPU (Package|\(Tctl)", re.I)
_FLAGS = {
    "Performance Limit - Thermal [Yes/No]": channels.THERMAL_THROTTLE,
    "Performance Limit - Power [Yes/No]": channels.POWER_THROTTLE,
}


def recognises(first: Block) -> bool:
    return any(_HEADER.match(line) and _OWN_NAMES.search(line) for line in first.opening_lines())


def read(file: LogFile, first: Block, others: Iterator[Block]) -> None:
    records = Records(file)
    gpus: list[dict[str, int]] = []
    separator, width, has_gpu = "", 0, False
    for number, line in numbered_lines(first, others):
        if header := _HEADER.match(line):
            separator = header[1]
            names = split(line.rstrip(f"{separator} "), separator)
            gpus, width = _columns_by_gpu(file, names), len(names)
            has_gpu |= bool(gpus)
        elif width and re.match(r'\s*"?\d', line):  # not a title, nor the footer
            cells = split(line, separator)
            if len(cells) < width or any(cells[width:]):
                file.skip(number, f"{len(cells)} fields where {width} belong, in {quoted(line)}")
                continue
            for index, positions in enumerate(gpus):
                record: Record = {name: cells[position] for name, position in positions.items()}
                record |= {"date": cells[0], "time": cells[1], "index": str(index)}
                records.add(number, record)
    if not has_gpu:
        raise NoTemperatureError(f"{file.name}: this HWiNFO log has no GPU's temperature")
    records.finish()


def _columns_by_gpu(file: LogFile, names: list[str]) -> list[dict[str, int]]:
    gpus: list[dict[str, int]] = [{}]
    has_die = follows_temperature = False
    for position, name in enumerate(map(printable, names)):
        stated = file.roles.stated(name)
        meaning = stated or (co.recognise(name) if name.upper().startswith("GPU") else None)
        if meaning and meaning.role == channels.DIE and not (has_die and follows_temperature):
            gpus += [{}] if has_die else []
            has_die = True
        elif meaning and meaning.role == channels.DIE:
            meaning = None  # a second sensor of the same die
        column = _FLAGS.get(name) or (name if meaning and meaning.is_measured else None)
        # Before the first GPU with a temperature stand the columns of the CPU's own graphics.
        if column and (has_die or stated) and column not in gpus[-1]:
            gpus[-1][column] = position
        elif not stated and co.looks_important(name):
            file.leave_out(name)
        follows_temperature = bool(re.search(r"\[.{0,2}[CF]\]$", name))
    return gpus if has_die else []
