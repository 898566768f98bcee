"""Asks each peer's guard for its state, from a thread of its own."""

import threading
import time
from collections.abc import Sequence

from thermoledger.control.guard.group import PeerAnswer
from thermoledger.model.errors import ThermoledgerError, cause_of
from thermoledger.net.guard_status import GuardStatus
from thermoledger.net.urls import redact

# A peer holds its answer for this long, unless it turns hot or cool. Its cap can be this late.
LONGEST_WAIT_S = 3.0


class Peers:
    """The loop reads `answers` and `problems`, and so never waits on the network."""

    def __init__(
        self, urls: Sequence[str], own_id: str, *, interval_s: float, timeout_s: float
    ) -> None:
        self._urls = {redact(url).partition("//")[2].rstrip("/"): url for url in urls}
        self._interval_s = interval_s
        self._own_id = own_id
        self._wait_s = min(LONGEST_WAIT_S, timeout_s / 3)
        self._closed = threading.Event()
        self.addresses = list(self._urls)
        self.answers: dict[str, PeerAnswer] = {}
        self.problems: dict[str, str] = {}
        for address in self.addresses:
            threading.Thread(target=self._follow, args=(address,), name="peer", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _follow(self, address: str) -> None:
        from thermoledger.sources.guard import GuardSource  # A guard with no peer needs no client.

        source, query = GuardSource(self._urls[address]), ""
        while not self._closed.is_set():
            asked_s = time.monotonic()
            try:
                status = source.status(query)
            except ThermoledgerError as error:
                self.problems[address] = cause_of(error)
            except Exception as error:  # A bug must lose the peer, and not this thread.
                self.problems[address] = type(error).__name__
            else:
                if status.run_id == self._own_id:
                    # Every box may be given the same list. Its own entry asks nothing of it.
                    self.answers[address] = PeerAnswer(float("inf"), status.host, "", False, True)
                    return
                self.answers[address] = _answer(status)
                query = (
                    f"?unless={status.group.stage}&wait_s={self._wait_s:g}" if status.group else ""
                )
            self._closed.wait(asked_s + self._interval_s - time.monotonic())


def _answer(status: GuardStatus) -> PeerAnswer:
    if status.group is None:  # An older guard has no group, so all that it says is its own.
        own = (status.state == "critical", status.state == "normal", status.clock_cap_mhz)
    else:
        own = (status.group.needs_stop, status.group.is_ready, status.group.clock_cap_mhz)
    return PeerAnswer(time.monotonic(), status.host, status.reason, *own)
