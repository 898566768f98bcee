"""Makes calls that may hang, such as a driver's, under a time-out."""

import threading
from collections.abc import Callable
from typing import TypeVar

from thermoledger.model.errors import ThermoledgerError

T = TypeVar("T")


class CallHangs(ThermoledgerError):
    pass


class Isolated:
    """While a call hangs, no second one is started."""

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None

    def call(self, work: Callable[[], T], timeout_s: float) -> T:
        if self._thread and self._thread.is_alive():
            raise CallHangs("an earlier call has still not returned")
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
        raise errors[0] if errors else CallHangs(f"no answer within {timeout_s:g} s")
