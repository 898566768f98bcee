"""What every hardware setting offers, and how to call one that may hang."""

import threading
from collections.abc import Callable
from typing import Protocol, TypeVar

from thermoledger.model.errors import ThermoledgerError

T = TypeVar("T")


class Control(Protocol):
    """One number on one device. Every method may block, and raises ThermoledgerError."""

    def harmless(self) -> int:
        """A value that can be set at any time, to find out whether setting works."""

    def baseline(self) -> int | None:
        """What `restore` will need. Asked before the first `set`."""

    def set(self, value: int) -> None: ...

    def restore(self, baseline: int | None) -> None: ...


class Isolated:
    """Makes calls under a time-out, one at a time: a stuck call gets no company."""

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None

    def call(self, work: Callable[[], T], timeout_s: float) -> T:
        if self._thread and self._thread.is_alive():
            raise ThermoledgerError("an earlier call has still not returned")
        results: list[T] = []
        errors: list[Exception] = []

        def run() -> None:
            try:
                results.append(work())
            except Exception as error:
                errors.append(error)

        self._thread = threading.Thread(target=run, daemon=True)
        self._thread.start()
        self._thread.join(timeout_s)
        if results:
            return results[0]
        raise errors[0] if errors else ThermoledgerError(f"no answer within {timeout_s:g} s")
