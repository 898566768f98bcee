"""The table that plain `nvidia-smi` prints, once or in a loop, among a job's other output."""

import re
from collections.abc import Iterator

from thermoledger.logs.files.lines import Block, numbered_lines
from thermoledger.logs.formats.delimited.header import holds_table
from thermoledger.logs.gathering.recording import LogFile
from thermoledger.logs.rows.records import Record, Records

_BANNER = "| NVIDIA-SMI "
# `srun --label` starts each line with its task's number, and the tasks' lines interleave.
_TASK = re.compile(r" *(\d{1,6}): ")
_DATE = re.compile(r"\b[A-Z][a-z]{2} [A-Z][a-z]{2} +\d\d? \d\d:\d\d:\d\d \d{4}\b")
_FIRST_ROW = re.compile(r"\| *(\d+) +([^|]{1,60}?) +(?:On|Off|N/A|WDDM|TCC|MCDM) *\| *\w+:\w+:")
_SECOND_ROW = re.compile(
    r"\| *(?P<fan>\S+) +(?P<die>-?\d+C|N/A|ERR!) +\S+ +(?P<power>\S+) +/ +(?P<limit>\S+) *\|"
    r"[^|]*\| *(?P<load>\S+)[^|]*\|"
)
_OTHER_OUTPUT = re.compile(r"temperature\.gpu.*,|, temperature\.gpu|^# ?gpu +pwr")


def recognises(first: Block) -> bool:
    """A log that only opens with a screen, and goes on as a table, is read as that table."""
    if _BANNER.encode() not in first.data:
        return False
    others = [line for line in first.opening_lines() if not re.search(r"\|.*\||\+-{9}", line)]
    return not holds_table(others)


def is_looped(first: Block) -> bool:
    """Whether there are more screens than one before a job and one after it."""
    return first.data.count(_BANNER.encode()) > 2


def read(file: LogFile, first: Block, others: Iterator[Block]) -> None:
    records = Records(file)
    screens: dict[str | None, _Screen] = {}
    for number, line in numbered_lines(first, others):
        task = label[1] if (label := _TASK.match(line)) and not _DATE.match(line) else None
        if task not in screens:
            screens[task] = _Screen(file, records, task)
        screens[task].take(number, line)
    for screen in screens.values():
        screen.end_gpu()
    records.finish()


class _Screen:
    """Follows the screens that one task prints. Each GPU takes two rows."""

    def __init__(self, file: LogFile, records: Records, task: str | None) -> None:
        self._file, self._records = file, records
        self._host = task and f"{file.options.host or 'job'}-task{task}"
        self._latest_date: str | None = None
        self._date: str | None = None
        self._gpu: tuple[int, Record] | None = None

    def take(self, number: int, line: str) -> None:
        if "|" not in line:
            if date := _DATE.search(line):
                self._latest_date = date[0]
            elif _OTHER_OUTPUT.search(line[:2000]):
                self._file.warn("only nvidia-smi's screens are read; save its CSV or dmon apart")
        elif _BANNER in line:
            self.end_gpu()
            self._date, self._latest_date = self._latest_date, None
        elif row := _FIRST_ROW.search(line):
            self.end_gpu()
            self._gpu = number, {"index": row[1], "name": row[2], "host": self._host}
        elif self._gpu and (row := _SECOND_ROW.search(line)):
            record = self._gpu[1] | {
                "temperature.gpu": row["die"],
                "fan.speed": row["fan"],
                "power.draw": row["power"],
                "power.limit": row["limit"],
                "utilization.gpu": row["load"],
            }
            self._records.add(number, record | ({"timestamp": self._date} if self._date else {}))
            self._gpu = None

    def end_gpu(self) -> None:
        if self._gpu:
            self._file.skip(self._gpu[0], "this GPU's row of readings is missing or torn")
        self._gpu = None
