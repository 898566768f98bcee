"""After an unclean shutdown: the black box's final minutes, and whether they point to heat."""

import contextlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise
from pathlib import Path

import msgspec

from thermoledger.control.guard.ladder import Step
from thermoledger.control.guard.sensors import SensorWatch
from thermoledger.control.guard.shutdown_cause import PowerOff, likely_cause
from thermoledger.guard.settings import GuardSettings
from thermoledger.guard.state.files import replace_file
from thermoledger.guard.state.journal import boot_id
from thermoledger.model import channels
from thermoledger.model.settings import SettingsFile
from thermoledger.model.words import local_second
from thermoledger.net.guard_status import LastPowerOff
from thermoledger.sources.files import black_box
from thermoledger.sources.files.black_box import Entry, Header, Row

FINAL_S = 300.0
DECISIVE_S = 60.0
LINE_S = 30.0
HANDOVER_FILE = Path("guard", "handover")
POWER_OFF_FILE = Path("guard", "power-off.json")

# Heading, channel family, and how a line sums up its readings.
_COLUMNS = (
    ("die °C", channels.DIE, max),
    ("board °C", channels.BOARD, max),
    ("memory °C", channels.MEMORY, max),
    ("power W", channels.POWER_W, max),
    ("clock MHz", channels.SM_CLOCK_MHZ, max),
    ("free MB", channels.FREE_MEMORY_MB, min),
)


@dataclass(frozen=True, slots=True)
class PostMortem:
    step: Step
    table: list[str]


@dataclass(frozen=True, slots=True)
class _Moment:
    before_end_s: float
    entry: Entry


@dataclass(slots=True)
class _Run:
    """One start of the guard, with its final minutes."""

    header: Header
    started_s: float
    last: Row
    is_clean: bool = False
    final: deque[tuple[float, Entry]] = field(default_factory=deque)

    def moments(self) -> list[_Moment]:
        return [_Moment(self.last.monotonic_s - at_s, entry) for at_s, entry in self.final]


def note_handover(state_dir: Path) -> None:
    """Records that the running guard is about to be killed on purpose, as for an upgrade."""
    with contextlib.suppress(OSError):
        newest = black_box.segments(state_dir / black_box.FOLDER)[-1:]
        if entry := next(black_box.read_entries(newest), None):
            (state_dir / HANDOVER_FILE).write_text(entry.header.run_id)


def _was_handed_over(state_dir: Path, run_id: str) -> bool:
    try:
        return (state_dir / HANDOVER_FILE).read_bytes() == run_id.encode()
    except OSError:
        return False


def examine(state_dir: Path, settings: GuardSettings) -> PostMortem | None:
    """None if the last run ended cleanly, or if there was none. It notes a power-off."""
    newest = black_box.segments(state_dir / black_box.FOLDER)[-2:]
    last_run = deque(_runs(black_box.read_entries(newest)), maxlen=1)
    if not last_run or last_run[0].is_clean:
        return None
    run = last_run[0]
    rebooted = run.header.boot_id != boot_id()
    if not rebooted and _was_handed_over(state_dir, run.header.run_id):
        return None
    what = "the machine went down" if rebooted else "the guard died, but the machine stayed up"
    verdict, numbers = _cause(run, settings)
    reason = f"Unclean shutdown at {local_second(run.last.time_s)}: {what}. {verdict}"
    if rebooted:
        power_off = LastPowerOff(run.last.time_s, bool(numbers.get("points_to_heat")), verdict)
        with contextlib.suppress(OSError):
            replace_file(state_dir / POWER_OFF_FILE, msgspec.json.encode(power_off))
    numbers |= {"last_reading_s": run.last.time_s, "rebooted": float(rebooted)}
    return PostMortem(Step("unclean_shutdown", reason, numbers=numbers), _table(run.moments()))


def last_power_off(state_dir: Path) -> LastPowerOff | None:
    """The latest that `examine` has found, however many runs ago."""
    try:
        return msgspec.json.decode((state_dir / POWER_OFF_FILE).read_bytes(), type=LastPowerOff)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def power_offs_in_report(inputs: Iterable[str], file: SettingsFile) -> list[PowerOff] | None:
    """None unless one of a report's inputs is a black box."""
    boxes = [Path(name) for name in inputs if name != "-" and black_box.is_black_box(Path(name))]
    return power_offs(boxes, file.section("guard", GuardSettings)) if boxes else None


def power_offs(paths: Iterable[Path], settings: GuardSettings) -> list[PowerOff]:
    """Each run that did not end cleanly before its machine's next boot, oldest first."""
    by_folder: dict[Path, set[Path]] = {}
    for path in paths:
        for segment in black_box.segments(path.resolve()):
            by_folder.setdefault(segment.parent, set()).add(segment)
    found = [each for files in by_folder.values() for each in _power_offs(sorted(files), settings)]
    return sorted(found, key=lambda each: each.time_s)


def _power_offs(segments: Sequence[Path], settings: GuardSettings) -> list[PowerOff]:
    found = []
    runs = chain(_runs(black_box.read_entries(segments)), [None])
    for run, following in pairwise(runs):
        assert run
        next_boot_id = following.header.boot_id if following else boot_id()
        if run.is_clean or run.header.boot_id == next_boot_id:
            continue
        reason, numbers = _cause(run, settings)
        host = next((device.host for device in run.header.devices if device.host), None)
        if following is None:
            reason += " The record ends here: a copy of a running guard's would look the same."
        found.append(
            PowerOff(
                host=host,
                time_s=run.last.time_s,
                back_s=following.started_s if following else None,
                guard_state=run.last.state,
                temperature_c=numbers.get("temperature_c"),
                points_to_heat=bool(numbers.get("points_to_heat")),
                reason=reason,
            )
        )
    return found


def _runs(entries: Iterable[Entry]) -> Iterator[_Run]:
    """Those that hold at least one row."""
    run = None
    for entry in entries:
        if run and run.header.run_id != entry.header.run_id:
            yield run
            run = None
        if row := entry.row:
            run = run or _Run(entry.header, row.time_s, row)
            run.header, run.last, run.is_clean = entry.header, row, False
            run.final.append((row.monotonic_s, entry))
            while row.monotonic_s - run.final[0][0] >= FINAL_S:
                run.final.popleft()
        elif run:
            run.is_clean = True
    if run:
        yield run


def _cause(run: _Run, settings: GuardSettings) -> tuple[str, dict[str, float]]:
    moments = [moment for moment in run.moments() if moment.before_end_s <= DECISIVE_S]
    polls = [(-moment.before_end_s, moment.entry.readings()) for moment in moments]
    return likely_cause(polls, SensorWatch(settings, run.header.interval_s))


def _values(moments: Sequence[_Moment], family: str) -> list[float]:
    return [
        value
        for moment in moments
        for reading in moment.entry.readings()
        for channel, value in reading.values.items()
        if channels.family(channel) == family
    ]


def _table(moments: Sequence[_Moment]) -> list[str]:
    spans: dict[int, list[_Moment]] = {}
    for moment in moments:
        spans.setdefault(int(moment.before_end_s // LINE_S), []).append(moment)
    columns = [column for column in _COLUMNS if _values(moments, column[1])]
    lines = [f"{'until':19}  {'state':8}" + "".join(f"{column[0]:>11}" for column in columns)]
    for span in spans.values():
        row = span[-1].entry.row
        assert row
        cells = [
            f"{pick(values):g}" if (values := _values(span, family)) else "-"
            for _, family, pick in columns
        ]
        figures = "".join(f"{cell:>11}" for cell in cells)
        lines.append(f"{local_second(row.time_s)}  {row.state:8}{figures}")
    return lines
