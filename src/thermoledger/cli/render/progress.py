"""Progress on standard error, shown only once the work has proved long."""

import sys
import time

_QUIET_S = 1.0
_TERMINAL_PERIOD_S = 0.2
_LOG_PERIOD_S = 5.0


class Progress:
    def __init__(self, label: str) -> None:
        self._label = label
        self._terminal = sys.stderr.isatty()
        self._due_s = time.monotonic() + (_QUIET_S if self._terminal else _LOG_PERIOD_S)
        self._shown = False

    def __call__(self, done: float) -> None:
        """`done` runs from 0 to 1."""
        if time.monotonic() < self._due_s:
            return
        self._due_s = time.monotonic() + (_TERMINAL_PERIOD_S if self._terminal else _LOG_PERIOD_S)
        self._shown = True
        ending = "\r" if self._terminal else "\n"
        print(f"{self._label} {done:4.0%}", end=ending, file=sys.stderr, flush=True)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._shown and self._terminal:
            print("\x1b[K", end="", file=sys.stderr, flush=True)
