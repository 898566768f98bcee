"""What the commands that judge runs share: their logs, their saved results and their load."""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import msgspec

from thermoledger.cli.options.common import number_between
from thermoledger.cli.options.logs import log_options
from thermoledger.cli.render.progress import Progress
from thermoledger.logs.options import LogNotes
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.series import Series
from thermoledger.model.text import printable
from thermoledger.sources.files.text import read_text

MAX_RESULT_MIB = 256
_HEAD_BYTES = 4096

T = TypeVar("T")


def percent_between(low: float, high: float) -> Callable[[str], float]:
    return lambda text: number_between(low, high)(text.removesuffix("%"))


def read_node_logs(
    files: Sequence[str], args: argparse.Namespace, notes: LogNotes
) -> Iterator[Series]:
    """Of several logs, each that names no host is taken for a node named after the file."""
    from thermoledger.logs.reader import read_logs

    options = log_options(args)
    files = list(dict.fromkeys(files))
    groups = [(options.host, files)]
    if files[1:] and options.host is None:
        groups = [(name, [file]) for name, file in zip(_node_names(files), files, strict=True)]
    with Progress("reading") as progress:
        for done, (host, own) in enumerate(groups):

            def advance(share: float, done: int = done) -> None:
                progress((done + share) / len(groups))

            yield from read_logs(own, replace(options, host=host), notes, advance)


def _node_names(files: Sequence[str]) -> list[str]:
    stems = [Path(file).name.partition(".")[0] for file in files]
    for names in (stems, [Path(file).parent.name for file in files]):
        if all(names) and len(set(names)) == len(files):
            return names
    return [file.strip("/").replace("/", "-") for file in files]


def saved_result(file: str, shape: type[T], what: str) -> T | None:
    """A file that one of our commands printed with --json. None for any other, such as a log."""
    path = Path(file)
    if not path.is_file():
        return None
    with path.open("rb") as opened:
        head = opened.read(_HEAD_BYTES).replace(b"\0", b"")
    if b'"devices"' not in head or b"{" not in head[:16]:
        return None
    try:
        return msgspec.json.decode(read_text(path, what, MAX_RESULT_MIB), type=shape)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ThermoledgerError(f"{file}: not {what}: {error}") from None


def tell(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)
