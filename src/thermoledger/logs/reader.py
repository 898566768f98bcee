"""Reads saved logs of any supported format into series."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from thermoledger.logs.columns.layout import Roles, listed
from thermoledger.logs.files import archives
from thermoledger.logs.formats import black_box, frames, registry
from thermoledger.logs.gathering import assemble
from thermoledger.logs.gathering.future import refuse_future
from thermoledger.logs.gathering.recording import LogFile, Recording
from thermoledger.logs.gathering.spool import Spool
from thermoledger.logs.options import LogNotes, LogOptions, NoTemperatureError, quoted
from thermoledger.model import channels as ch
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.series import Series
from thermoledger.sources.files.black_box import is_black_box

__all__ = ["LogNotes", "LogOptions", "read_logs"]

# Of the work, the share taken by reading; the rest is whatever the caller does with the pieces.
READING_SHARE = 0.6


def read_logs(
    sources: Sequence[object],
    options: LogOptions,
    notes: LogNotes,
    progress: Callable[[float], None] | None = None,
) -> Iterator[Series]:
    """Each device's pieces in time order, one device after another.

    A source is a path, "-" for standard input, a file object or a DataFrame.
    Every file is read, and any refusal raised, before the first piece is yielded.
    """
    report_progress = progress or (lambda _: None)
    with contextlib.closing(Spool()) as spool:
        recordings = _Gatherer(sources, options, notes, spool, report_progress).gather()
        groups = assemble.group_by_device(recordings, spool, options, notes)
        notes.devices = [(r.device, r.first_s, r.last_s) for group in groups for r in group]
        total_rows = sum(run.rows for recording in recordings for run in recording.runs)
        done_rows = 0
        for group in groups:
            for series in assemble.series_of(group, spool, options, notes):
                yield series
                done_rows += max(map(len, series.tracks.values()))
                report_progress(READING_SHARE + (1 - READING_SHARE) * done_rows / total_rows)
    report_progress(1.0)


class _Gatherer:
    def __init__(
        self,
        sources: Sequence[object],
        options: LogOptions,
        notes: LogNotes,
        spool: Spool,
        progress: Callable[[float], None],
    ) -> None:
        paths = [os.fspath(each) for each in sources if isinstance(each, str | os.PathLike)]
        self._paths = list({os.path.realpath(path): path for path in paths}.values())
        self._objects = [each for each in sources if not isinstance(each, str | os.PathLike)]
        self._options, self._notes, self._spool, self._progress = options, notes, spool, progress
        self._roles = Roles(options, registry.COLUMN_DIALECTS)
        self._total_bytes = sum(os.path.getsize(p) for p in self._paths if os.path.isfile(p))
        self._read_bytes = 0

    def gather(self) -> list[Recording]:
        recordings = [recording for path in self._paths for recording in self._read_path(path)]
        for number, source in enumerate(self._objects, 1):
            recordings += self._read_object(number, source)
        for name in self._roles.unmatched:
            raise ThermoledgerError(f"--column: no file has a column {quoted(name)}")
        return recordings

    def _count(self, size: int) -> None:
        self._read_bytes += size
        if self._total_bytes:
            self._progress(READING_SHARE * min(1.0, self._read_bytes / self._total_bytes))

    def _new_file(self, name: str) -> LogFile:
        return LogFile(name, self._options, self._roles, self._notes, self._spool)

    def _read_path(self, path: str) -> list[Recording]:
        if path != "-" and is_black_box(Path(path)):
            file = self._new_file(archives.display_name(path))
            black_box.read_path(file, Path(path))
            return _accept(file)
        members = archives.open_members(path, self._notes, self._count)
        return self._read_members(archives.display_name(path), members)

    def _read_object(self, number: int, source: object) -> list[Recording]:
        name = type(source).__name__ + (f" {number}" if len(self._objects) > 1 else "")
        if frames.is_frame(source):
            file = self._new_file(name)
            frames.read_frame(file, source)
            return _accept(file)
        if not hasattr(source, "read"):
            raise ThermoledgerError(f"a {name} is not a path, a file object or a DataFrame")
        if isinstance(path := getattr(source, "name", None), str):
            name = archives.display_name(path)
        return self._read_members(name, archives.stream_members(name, source, self._notes))

    def _read_members(
        self, whole_name: str, members: Iterator[tuple[str, archives.Peekable]]
    ) -> list[Recording]:
        recordings: list[Recording] = []
        passed_over: list[NoTemperatureError] = []
        with archives.refusing_damage(whole_name):
            for name, stream in members:
                file = self._new_file(name)
                try:
                    registry.read_content(file, stream)
                    recordings += _accept(file)
                except NoTemperatureError as error:
                    passed_over.append(error)
        if not recordings:
            empty = NoTemperatureError(f"{whole_name}: holds no files")
            raise passed_over[0] if passed_over else empty
        for cause in passed_over:
            self._notes.warn(f"passed over {cause}")
        return recordings


def _accept(file: LogFile) -> list[Recording]:
    """The file's recordings, unless it has to be refused."""
    file.flush()
    recordings = [recording for recording in file.recordings.values() if recording.channels]
    if not any(ch.kind(name) == "temperature" for r in recordings for name in r.channels):
        raise NoTemperatureError(f"{file.name}: no usable temperature: {_why_unusable(file)}")
    if names := sorted(file.left_out, key=lambda name: "gpu" not in name.lower()):
        unused = f"{listed(names)} {'is' if len(names) == 1 else 'are'} not used"
        file.warn(f"{unused}; to count one, give its role with --column NAME=ROLE")
    if file.first_impossible:
        file.warn(f"values outside −40 to 150 °C are left out, such as {file.first_impossible}")
    for channel in sorted({name for r in file.recordings.values() for name in r.constant_zeros}):
        file.warn(f"a {channel} temperature that is always 0 is left out")
    for channel in sorted({name for r in recordings for name in r.with_zeros & r.nonzero}):
        file.warn(f"some {channel} readings are exactly 0 °C; they count, but may be dropouts")
    _check_dates_and_identity(file, recordings)
    refuse_future(file, recordings)
    return recordings


def _why_unusable(file: LogFile) -> str:
    if file.first_impossible:
        return (
            f"values such as {file.first_impossible} are outside −40 to 150 °C; if they have "
            "another unit, give it as in --column NAME=temp_f, temp_k or temp_millic"
        )
    if any(recording.constant_zeros for recording in file.recordings.values()):
        return "it is always 0, which is how a missing sensor reads"
    if file.recordings:
        return "every value is N/A or empty"
    if file.left_out and not file.first_skipped:
        return f"it has only {listed(list(file.left_out))}, and no GPU, board, inlet or coolant"
    return f"no row can be read ({file.first_skipped})" if file.first_skipped else "it has no rows"


def _check_dates_and_identity(file: LogFile, recordings: list[Recording]) -> None:
    options = file.options
    dated = all(recording.dated for recording in recordings)
    if dated and options.start_s is not None:
        file.warn("has its own dates, so --start is not used")
    lacks = []
    if any(assemble.is_anonymous(recording.device) for recording in recordings):
        lacks.append("names no UUID or host, so give --host NAME")
    if not dated and options.start_s is None:
        file.notes.dated = False
        lacks.append("has no dates, so give --start TIME")
    if lacks and options.for_storage:
        raise ThermoledgerError(f"{file.name}: " + "; it ".join(lacks))
