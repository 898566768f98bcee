"""Logging that never waits. A paused terminal or an unread pipe must not stop the guard."""

import contextlib
import logging
import os
import queue
import threading
from collections.abc import Iterator

MAX_WAITING_LINES = 1000
FLUSH_WAIT_S = 2.0
STANDARD_ERROR = 2


class _Background(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines: queue.SimpleQueue[str] = queue.SimpleQueue()

    def emit(self, record: logging.LogRecord) -> None:
        if self.lines.qsize() < MAX_WAITING_LINES:
            self.lines.put(f"{self.format(record)}\n")

    def write_all(self) -> None:
        while line := self.lines.get():
            # Not sys.stderr, whose lock a stuck thread would still hold when Python exits.
            with contextlib.suppress(OSError):
                os.write(STANDARD_ERROR, line.encode(errors="replace"))


@contextlib.contextmanager
def in_background() -> Iterator[None]:
    root, handler = logging.getLogger(), _Background()
    usual, root.handlers = root.handlers, [handler]
    handler.setFormatter(usual[0].formatter if usual else None)
    writer = threading.Thread(target=handler.write_all, name="log", daemon=True)
    writer.start()
    try:
        yield
    finally:
        root.handlers = usual
        handler.lines.put("")
        writer.join(FLUSH_WAIT_S)
