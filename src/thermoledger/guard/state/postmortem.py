"""After an unclean shutdown: the black box's final minutes, and whether they point to heat."""

import contextlib
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from thermoledger.control.guard.ladder import Step
from thermoledger.control.guard.sensors import SensorWatch
from thermoledger.control.guard.shutdown_cause import likely_cause
from thermoledger.guard.settings import GuardSettings
from thermoledger.guard.state.journal import boot_id
from thermoledger.model import channels
from thermoledger.sources.files import black_box
from thermoledger.sources.files.black_box import Entry

FINAL_S = 300.0
DECISIVE_S = 60.0
LINE_S = 30.0
HANDOVER_FILE = Path("guard", "handover")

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
    """None if the last run ended cleanly, or if there was none."""
    final: deque[tuple[float, Entry]] = deque()
    for entry in black_box.read_entries(black_box.segments(state_dir / black_box.FOLDER)[-2:]):
        if entry.row is None or (final and final[-1][1].header.run_id != entry.header.run_id):
            final.clear()
        if entry.row:
            final.append((entry.row.monotonic_s, entry))
            while entry.row.monotonic_s - final[0][0] >= FINAL_S:
                final.popleft()
    if not final:
        return None
    end_s, last = final[-1]
    assert last.row
    moments = [_Moment(end_s - monotonic_s, entry) for monotonic_s, entry in final]
    rebooted = last.header.boot_id != boot_id()
    if not rebooted and _was_handed_over(state_dir, last.header.run_id):
        return None
    what = "the machine went down" if rebooted else "the guard died, but the machine stayed up"
    polls = [(-m.before_end_s, m.entry.readings()) for m in moments if m.before_end_s <= DECISIVE_S]
    verdict, numbers = likely_cause(polls, SensorWatch(settings, last.header.interval_s))
    reason = f"Unclean shutdown at {_clock_time(last.row.time_s)}: {what}. {verdict}"
    numbers |= {"last_reading_s": last.row.time_s, "rebooted": float(rebooted)}
    return PostMortem(Step("unclean_shutdown", reason, numbers=numbers), _table(moments))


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
        lines.append(f"{_clock_time(row.time_s)}  {row.state:8}{figures}")
    return lines


def _clock_time(time_s: float) -> str:
    try:
        return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(time_s))
    except (OverflowError, OSError):
        return "an impossible time"
