"""Reads sensor files so that one which blocks in its driver holds up none of the others."""

import os
import queue
import threading
from collections.abc import Sequence
from pathlib import Path

MAX_FILE_BYTES = 4096
STUCK_AFTER_S = 1.0

Contents = dict[str, bytes | OSError]


def read_bytes(path: str | Path) -> bytes:
    # At 10 Hz, buffered files would cost several times as much as these three calls.
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return os.read(descriptor, MAX_FILE_BYTES)
    finally:
        os.close(descriptor)


class FileReader:
    """A stuck file keeps its one thread, and is not asked again until that thread returns."""

    def __init__(self) -> None:
        self._worker: _Worker | None = None
        self._stuck: dict[str, _Worker] = {}

    def read(self, paths: Sequence[str]) -> Contents:
        self._stuck = {path: worker for path, worker in self._stuck.items() if worker.is_alive()}
        contents: Contents = {}
        while wanted := [
            path for path in paths if path not in contents and path not in self._stuck
        ]:
            worker = self._worker = self._worker or _Worker()
            contents |= worker.read(wanted)
            if unread := [path for path in wanted if path not in contents]:
                self._stuck[unread[0]] = worker
                self.close()
        timeout = TimeoutError(None, "its driver does not answer")
        return {path: contents.get(path, timeout) for path in paths}

    def close(self) -> None:
        if self._worker:
            self._worker.retire()
            self._worker = None


class _Worker(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="sysfs reader", daemon=True)
        self._jobs: queue.SimpleQueue[tuple[Sequence[str], Contents]] = queue.SimpleQueue()
        self._done: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._retired = False
        self.start()

    def read(self, paths: Sequence[str]) -> Contents:
        """The files in order, up to one that is stuck."""
        contents: Contents = {}
        self._jobs.put((paths, contents))
        while True:
            count = len(contents)
            try:
                self._done.get(timeout=STUCK_AFTER_S)
                return contents
            except queue.Empty:
                so_far = dict(contents)
                if len(so_far) == count < len(paths):
                    return so_far

    def retire(self) -> None:
        self._retired = True
        self._jobs.put(((), {}))

    def run(self) -> None:
        while not self._retired:
            paths, contents = self._jobs.get()
            for path in paths:
                if self._retired:
                    return
                try:
                    contents[path] = read_bytes(path)
                except OSError as error:
                    contents[path] = error
            self._done.put(None)
