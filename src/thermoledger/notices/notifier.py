"""Delivers notices in the background: a thread for each address, and one that stores them."""

import contextlib
import logging
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Sequence

import msgspec

from thermoledger.control.notices.alarms import Alarms
from thermoledger.control.notices.outbox import Notice, Outbox, message_of
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.text import printable
from thermoledger.notices import delivery

STORE_WAIT_S = 1.0

log = logging.getLogger(__name__)


class NoticeState(msgspec.Struct):
    """What outlives a process. It holds no address."""

    alarms: dict[str, str] = {}
    outboxes: dict[str, Outbox] = {}  # by a checksum of the address
    heard_hosts: set[str] = set()


class Notifier:
    def __init__(
        self, urls: Sequence[str], state: NoticeState, store: Callable[[NoticeState], None]
    ) -> None:
        self.alarms = Alarms(state.alarms)
        self.state = state
        self._store = store
        self._changed = threading.Condition()
        self._is_stored = True
        self._is_flushing = self._is_closed = False
        by_key = {f"{zlib.crc32(url.encode(errors='replace')):08x}": url for url in urls}
        state.outboxes = {key: state.outboxes.get(key) or Outbox() for key in by_key}
        self._senders = [
            threading.Thread(
                target=self._send_all, args=(url, state.outboxes[key]), name="notices", daemon=True
            )
            for key, url in by_key.items()
        ]
        self._storer = threading.Thread(target=self._store_changes, name="notices", daemon=True)
        for thread in (*self._senders, self._storer):
            thread.start()

    @contextlib.contextmanager
    def telling(self) -> Iterator[list[Notice]]:
        """Gives a list to add notices to. `alarms` and `state` may be changed only in here."""
        with self._changed:
            before = len(self.state.alarms), len(self.state.heard_hosts)
            notices: list[Notice] = []
            yield notices
            for notice in notices:
                shown = msgspec.structs.replace(
                    notice, title=printable(notice.title), text=printable(notice.text)
                )
                for outbox in self.state.outboxes.values():
                    outbox.add(shown)
            if notices or before != (len(self.state.alarms), len(self.state.heard_hosts)):
                self._note_change()

    def close(self, flush_s: float = 0.0) -> None:
        """Tries for that long to send what waits. The rest is stored for the next run."""
        deadline_s = time.monotonic() + flush_s
        with self._changed:
            self._is_flushing, self._is_closed = True, not flush_s
            self._changed.notify_all()
        for sender in self._senders:
            sender.join(max(0.0, deadline_s - time.monotonic()))
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        self._storer.join(STORE_WAIT_S)

    def _note_change(self) -> None:
        self._is_stored = False
        self._changed.notify_all()

    def _send_all(self, url: str, outbox: Outbox) -> None:
        while True:
            with self._changed:
                while not self._is_flushing and (wait_s := outbox.wait_s(time.time())) != 0:
                    self._changed.wait(wait_s)
                if self._is_closed or not outbox.waiting:
                    return
                notices, is_last_try = list(outbox.waiting), self._is_flushing
                message = message_of(notices, self.state.alarms, time.time(), outbox.dropped)
            try:
                delivery.send(url, message)
                error = None
            except ThermoledgerError as failure:
                error = failure
            with self._changed:
                if error and not outbox.failures:
                    log.warning("Cannot send %s. They are tried again for a day.", error)
                elif outbox.failures and not error:
                    log.info("Notices reach %s again", delivery.address_name(url))
                if error:
                    outbox.failed(time.time())
                else:
                    outbox.sent(notices, time.time())
                self._note_change()
            if is_last_try:
                return

    def _store_changes(self) -> None:
        is_failing = False
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._is_closed or not self._is_stored)
                if self._is_stored:
                    return
                copy = msgspec.convert(msgspec.to_builtins(self.state), NoticeState)
                self._is_stored = True
            try:
                self._store(copy)
                is_failing = False
            except (OSError, ThermoledgerError) as error:
                if not is_failing:
                    log.warning("Notices are sent, but a restart would forget them: %s", error)
                is_failing = True
