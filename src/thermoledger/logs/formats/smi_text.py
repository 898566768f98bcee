"""What nvidia-smi prints for people, alone or pasted together with its other outputs."""

import re
from collections.abc import Iterator

from thermoledger.logs.files.lines import Block
from thermoledger.logs.gathering.recording import LogFile
from thermoledger.logs.options import NoTemperatureError

_QUERY_BANNER = b"==NVSMI LOG=="
_OUTPUTS = {
    "-q": _QUERY_BANNER,
    "CSV": rb"(?m)^[\w.]+(?: \[\w+\])?, .*temperature\.gpu",
    "dmon": rb"(?m)^# ?gpu +pwr +g?temp",
}


def recognises(first: Block) -> bool:
    opening = first.opening().data
    is_screen = b"| NVIDIA-SMI " in opening and b"temperature.gpu" not in opening
    return is_screen or _QUERY_BANNER in first.data


def refuse(file: LogFile, first: Block, others: Iterator[Block]) -> None:
    name = file.name
    if _QUERY_BANNER not in first.data:
        raise NoTemperatureError(
            f"{name}: is nvidia-smi's screen, not a log; use --query-gpu with --format=csv"
        )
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
