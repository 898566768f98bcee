"""`prometheus:URL` in place of a file, for `report` and `import`."""

import argparse
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

from thermoledger.cli.render.output import warn
from thermoledger.cli.render.progress import Progress
from thermoledger.logs.times import chosen_span
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.series import Series
from thermoledger.model.settings import SettingsFile
from thermoledger.model.words import utc_minute
from thermoledger.model.workloads import RunLog

PREFIX = "prometheus:"
BOOKMARK_FORMAT = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("a period, as of prometheus:URL given in place of FILE")
    group.add_argument(
        "--since",
        metavar="TIME",
        help="a date, or an age such as 12h or 14d (default: 30 days before --until)",
    )
    group.add_argument("--until", metavar="TIME", help="likewise (default: now)")


def is_prometheus(word: str) -> bool:
    return word.startswith(PREFIX)


def read_series(
    word: str,
    args: argparse.Namespace,
    settings: SettingsFile,
    *,
    state_dir: Path | None = None,
    span: tuple[float, float] | None = None,
    runs: RunLog | None = None,
) -> Iterator[Series]:
    """With `state_dir` it resumes, so a day must be stored with the next day's first piece."""
    # Imported here, so that reading a file does not wait for the HTTP and TLS libraries.
    from thermoledger.net.urls import redact
    from thermoledger.sources.prometheus.history import DAY_S, read_history

    url = word.removeprefix(PREFIX)
    start_s, end_s = span or chosen_span(args.since, args.until, args.timezone)
    bookmark = _Bookmark(state_dir, redact(url), settings, start_s)
    resume_s = bookmark.resume_s(end_s)
    if resume_s > start_s:
        warn(f"resuming an earlier import at {utc_minute(resume_s)}")
    day_s = None
    with Progress("reading") as progress:
        for piece in read_history(
            url, resume_s, end_s, settings, lambda done_s, total_s: progress(done_s / total_s), runs
        ):
            piece_day_s = piece.first_s // DAY_S * DAY_S
            yield piece  # a day's first piece makes the importer finish the day before
            if day_s is not None and piece_day_s > day_s:
                bookmark.save(piece_day_s)
            day_s = piece_day_s
    bookmark.remove()
    if day_s is None and resume_s == start_s:
        raise ThermoledgerError(
            f"{redact(url)} has no GPU readings from {utc_minute(start_s)} to {utc_minute(end_s)}; "
            "check --since, --until and [sources] prometheus_selector"
        )


class _Bookmark:
    """How far an unfinished import got. Losing it costs time only: nothing is counted twice."""

    def __init__(
        self, state_dir: Path | None, url: str, settings: SettingsFile, start_s: float
    ) -> None:
        # Other settings may mean other series, or another ledger.
        content = settings.path.read_bytes() if settings.path else b""
        digest = hashlib.sha256(url.encode() + b"\n" + content).hexdigest()[:16]
        self._path = state_dir / f"import-{digest}.json" if state_dir else None
        self._start_s = start_s

    def resume_s(self, end_s: float) -> float:
        try:
            saved = json.loads(self._path.read_bytes()) if self._path else {}
            fits = saved["start_s"] <= self._start_s < saved["done_s"] < end_s
            return (
                float(saved["done_s"])
                if fits and saved["format"] == BOOKMARK_FORMAT
                else self._start_s
            )
        except (OSError, ValueError, KeyError, TypeError):
            return self._start_s

    def save(self, done_s: float) -> None:
        if self._path:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            draft = self._path.with_suffix(".new")
            saved = {"format": BOOKMARK_FORMAT, "start_s": self._start_s, "done_s": done_s}
            draft.write_text(json.dumps(saved))
            draft.replace(self._path)

    def remove(self) -> None:
        if self._path:
            self._path.unlink(missing_ok=True)
