"""The guard's notices and its heartbeat."""

import contextlib
import time
from functools import partial
from pathlib import Path

import msgspec

from thermoledger.control.guard.ladder import Step
from thermoledger.control.notices.guard_notices import GuardNotices
from thermoledger.guard.settings import GuardSettings
from thermoledger.guard.state.files import replace_file
from thermoledger.notices.heartbeat import Heartbeat
from thermoledger.notices.notifier import NoticeState, Notifier

FILE = Path("guard", "notices.json")
MAX_FILE_BYTES = 8 << 20
FLUSH_S = 10.0
# A restarted guard has found any old trouble again by then, a lost peer included.
LEAST_CALM_S = 3.0


class Announcer:
    """No call but `close` waits."""

    def __init__(self, settings: GuardSettings, host: str, state_dir: Path) -> None:
        self._heartbeat = (
            Heartbeat(settings.heartbeat, settings.heartbeat_s) if settings.heartbeat else None
        )
        self._notifier: Notifier | None = None
        if settings.notify:
            path = state_dir / FILE
            self._notifier = Notifier(settings.notify, _load(path), partial(_store, path))
            self._rules = GuardNotices(host, self._notifier.alarms)
        peer_s = 2 * settings.peer_timeout_s if settings.peers else 0.0
        self._calm_s = max(LEAST_CALM_S, settings.hold_s, peer_s)
        self._troubled_s: float | None = None

    def hear(self, step: Step) -> None:
        if self._notifier:
            with self._notifier.telling() as notices:
                notices += self._rules.of_step(time.time(), step)

    def note_poll(self, monotonic_s: float, state: str) -> None:
        if self._heartbeat:
            self._heartbeat.beat(monotonic_s)
        if not (self._notifier and self._rules.has_inherited):
            return
        with self._notifier.telling() as notices:
            if self._troubled_s is None:
                notices += self._rules.of_start(time.time())
            if self._troubled_s is None or state != "normal":
                self._troubled_s = monotonic_s
            elif monotonic_s - self._troubled_s >= self._calm_s:
                notices += self._rules.of_calm(time.time())

    def close(self, *, flush: bool) -> None:
        if self._heartbeat:
            self._heartbeat.close()
        if self._notifier:
            self._notifier.close(FLUSH_S if flush else 0.0)


def _load(path: Path) -> NoticeState:
    with contextlib.suppress(OSError, ValueError, msgspec.DecodeError), path.open("rb") as file:
        return msgspec.json.decode(file.read(MAX_FILE_BYTES), type=NoticeState)
    return NoticeState()


def _store(path: Path, state: NoticeState) -> None:
    replace_file(path, msgspec.json.encode(state))
