"""`status --watch`: the dashboard's first view, for a terminal."""

import contextlib
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from thermoledger.cli.render.tables import UNKNOWN
from thermoledger.control import triage
from thermoledger.ledger.diagnosis.inputs import Setup
from thermoledger.ledger.ledger import Ledger
from thermoledger.ledger.queries.status import fleet_status
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.text import printable
from thermoledger.model.words import duration
from thermoledger.pages import attention
from thermoledger.pages.actions.action import Action
from thermoledger.pages.done import latest_actions
from thermoledger.pages.envelope import Envelope
from thermoledger.pages.stored import fill

PAUSE_S = 2.0
_CPU_SHARE = 0.15  # a large fleet is redrawn less often
_TREND_COLUMNS = 24
_BARS = "▁▂▃▄▅▆▇█"
_BAR_FLOOR_C, _BAR_STEP_K = 35.0, 7.5
_MARKS = {
    "critical": ("■", "bold red"),
    "attention": ("▲", "red"),
    "unknown": ("?", "dim"),
    "warm": ("◆", "yellow"),
    "ok": ("·", "dim"),
}
_FRAME_LINES = 6
_EXPLAINED = 3
_LINES_PER_REMARK = 10  # of the screen, so that the table keeps most of it
_FIGURES_WIDTH, _USUAL_WIDTH, _WIDE = 30, 72, 100
_PIPED_SIZE = 160, 60

Row = dict[str, Any]


def watch(open_ledger: Callable[[], Ledger], setup: Setup) -> None:
    """Until interrupted. Into a pipe, each frame is printed after the last."""
    console = Console(markup=False, emoji=False, highlight=False)
    redraws = console.is_terminal and not console.is_dumb_terminal
    if not console.is_terminal:
        console.size = _PIPED_SIZE

    def read() -> RenderableType:
        # Opened anew, so that a server's folded readings do not pile up here.
        with open_ledger() as ledger:
            ledger.load_journal()
            return frame(ledger, setup, time.time(), *console.size)

    latest = shown = read()  # a ledger that is missing from the start is an error
    live = Live(console=console, screen=True, auto_refresh=False)
    with contextlib.suppress(KeyboardInterrupt), live if redraws else contextlib.nullcontext():
        cost_s = 0.0
        while True:
            if redraws:
                live.update(shown, refresh=True)
            else:
                console.print(shown, "")
            time.sleep(max(PAUSE_S, cost_s / _CPU_SHARE))
            started_s = time.process_time()
            try:
                latest = shown = read()
            except (ThermoledgerError, OSError) as error:
                shown = Group(Text(printable(f"Not live: {error}"), "bold red"), latest)
            cost_s = time.process_time() - started_s


def frame(ledger: Ledger, setup: Setup, now_s: float, width: int, height: int) -> RenderableType:
    fleet = fleet_status(ledger, now_s, setup)
    ranked = triage.worst_first(fleet.devices)
    clock = datetime.fromtimestamp(now_s).astimezone().strftime("%H:%M:%S %Z")
    if not ranked:
        return Text(f"{clock}  No readings yet. `thermoledger serve` records them.")
    rows = [attention.row(figures) for figures in ranked[:height]]
    done = latest_actions(ledger.database, ranked[:_EXPLAINED], now_s)
    remarks = [
        _remark(row, done[row["id"]]["done"], now_s)
        for row in rows[: min(_EXPLAINED, height // _LINES_PER_REMARK)]
        if row["level"] != "ok"
    ]
    room = max(1, height - _FRAME_LINES - sum(len(each) // width + 1 for each in remarks))
    levels = triage.level_counts(ranked)
    counts = [f"{levels['critical'] + levels['attention']} of {levels.total()} need attention"]
    counts += [f"{levels[level]} {level}" for level in ("critical", "unknown") if levels[level]]
    heading = Text.assemble((", ".join(counts), "bold"), (f"  {clock}  Ctrl-C quits", "dim"))
    more = [Text(f"and {len(ranked) - room:,} more", "dim")] if len(ranked) > room else []
    return Group(heading, "", _table(ledger, rows[:room], now_s, width), *more, "", *remarks)


def _table(ledger: Ledger, rows: list[Row], now_s: float, width: int) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    bars = _TREND_COLUMNS if width >= _USUAL_WIDTH else _TREND_COLUMNS // 2
    table.add_column("  Device", no_wrap=True, max_width=max(12, width - bars - _FIGURES_WIDTH))
    for heading in ("Now", "Peak", "Above"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column(f"Peaks, {ledger.settings.window_hours:g} h", no_wrap=True)
    if width >= _WIDE:
        table.add_column("Findings", no_wrap=True)
    for row in rows:
        recent = not row["whole_history"]
        cells = [
            Text.assemble(_MARKS[row["level"]], " ", printable(row["label"])),
            Text(_figure(row["now_c"], "°C")),
            Text(_figure(row["peak_c"] if recent else None, "°C")),
            Text(_figure(row["debt_minutes"] if recent else None, "min")),
            _trend(ledger, row, now_s, bars),
            Text(", ".join(row["kinds"]).replace("_", " ")),
        ]
        table.add_row(*cells[: len(table.columns)])
    return table


def _trend(ledger: Ledger, row: Row, now_s: float, bars: int) -> Text:
    """On one fixed scale, so that rows compare. A space is a gap."""
    envelope = Envelope.over(now_s - ledger.settings.window_s, now_s, bars)
    with ledger.history(row["id"]) as history:
        peaks_c = fill(envelope, history, ledger.settings).peaks(row["sensor"])["high"]
    trend = Text()
    for peak_c in peaks_c[-bars:]:
        if peak_c is None:
            trend.append(" ")
        else:
            step = min(len(_BARS) - 1, max(0, int((peak_c - _BAR_FLOOR_C) / _BAR_STEP_K)))
            trend.append(_BARS[step], "red" if peak_c > row["threshold_c"] else "dim")
    return trend


def _remark(row: Row, action: Action | None, now_s: float) -> Text:
    text = row["reason"]
    if action:
        when = "now" if action.end_s is None else f"{duration(now_s - action.end_s)} ago"
        text += f" {action.title}, {when}: {' '.join([action.reason, *action.failed])}"
    return Text.assemble((printable(f"{row['label']}: "), "bold"), printable(text))


def _figure(value: float | None, unit: str) -> str:
    return UNKNOWN if value is None else f"{value:,.0f} {unit}"
