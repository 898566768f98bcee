"""The table of text formats. A file's format is told from its content, never from its name.

To add a format, write a module with `recognises` and `read`, and give it a row in `FORMATS`.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from thermoledger.logs.files.archives import Readable
from thermoledger.logs.files.lines import Block, read_blocks
from thermoledger.logs.formats import black_box, json_records, scrapes, smi_text, smi_xml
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
    Format(smi_text.recognises, smi_text.refuse),
    Format(lambda _: True, delimited.read),
)


def read_content(file: LogFile, stream: Readable) -> None:
    others = read_blocks(file.name, stream)
    first = next(others, None)
    if first is None or first.data.isspace():
        raise NoTemperatureError(f"{file.name}: is empty")
    next(each for each in FORMATS if each.recognises(first)).read(file, first, others)
