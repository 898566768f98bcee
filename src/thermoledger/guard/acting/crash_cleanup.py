"""Frees the fans and the published zone if the guard dies or freezes, with or without systemd.

A sleeping shell reads the guard's heartbeats from a socket. If they stop, it runs this module's
`main`. Clock caps and power limits stay, since they err on the cool side.
"""

import contextlib
import logging
import os
import select
import socket
import struct
import subprocess
import sys
from pathlib import Path

import msgspec

from thermoledger.actuators.hardware.base import Control
from thermoledger.guard.acting.restore import put_back, release_recorded, withdraw
from thermoledger.guard.state.journal import Journal, Zone
from thermoledger.guard.state.locks import holding_journal
from thermoledger.model.errors import ThermoledgerError

# `read` fails at the end of the file, and also when the socket's time-out passes.
_WAIT = """trap "" HUP INT TERM
while :; do
    if read -r word 2>&-; then [ "$word" != goodbye ] || exit; else "$@" || exit; fi
done"""
LOCK_WAIT_S = 2.0
GOODBYE_WAIT_S = 15.0

log = logging.getLogger(__name__)


class CleanupPlan(msgspec.Struct):
    """What to free. It is passed on the command line, since the journal may be unwritable."""

    state_dir: str
    fans: list[Control]
    zone: Zone | None
    whole_journal: bool = False  # put back the caps too, as after a `tune`


class CrashCleanup:
    def __init__(self, plan: CleanupPlan, frozen_after_s: float = 0.0) -> None:
        """With `frozen_after_s`, `beat` has to be called more often than that."""
        command = [sys.executable, "-P", "-m", __name__, msgspec.json.encode(plan).decode()]
        self._channel, other_end = socket.socketpair()
        with other_end:
            timeout = struct.pack("ll", *divmod(round(frozen_after_s * 1e6), 1_000_000))
            other_end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeout)
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _WAIT, "thermoledger-cleanup", *command],
                stdin=other_end.fileno(),
                start_new_session=True,
            )
        self._channel.setblocking(False)

    def beat(self) -> bool:
        """Returns whether the plan has been carried out since the last beat."""
        with contextlib.suppress(OSError):
            self._channel.send(b"\n")
            return bool(self._channel.recv(64))
        return False

    def cancel(self) -> None:
        with self._channel, contextlib.suppress(OSError, subprocess.TimeoutExpired):
            self._channel.send(b"goodbye\n")
            self._process.wait(GOODBYE_WAIT_S)


def main() -> int:
    """Returns 0 if the guard is alive, so that the shell goes on watching it."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.INFO)
    plan = msgspec.json.decode(sys.argv[1], type=CleanupPlan)
    guard = socket.socket(fileno=os.dup(0))
    if not select.select([guard], [], [], 0)[0]:
        log.warning("The guard has stopped polling, so its fans and its zone are let go")
        _carry_out(plan)
        with contextlib.suppress(OSError):
            guard.send(b"!")
        select.select([guard], [], [])
    with contextlib.suppress(OSError):
        if guard.recv(1, socket.MSG_PEEK):
            return 0
    # If the lock stays taken, a new guard has taken over.
    with contextlib.suppress(ThermoledgerError), holding_journal(Path(plan.state_dir), LOCK_WAIT_S):
        _carry_out(plan)
    return 1


def _carry_out(plan: CleanupPlan) -> None:
    if plan.zone:
        withdraw(plan.zone)
    for fan in plan.fans:
        put_back(fan)
    if plan.whole_journal:
        with contextlib.closing(Journal(Path(plan.state_dir))) as journal:
            for key in list(journal.record.controls):
                release_recorded(journal, key)


if __name__ == "__main__":
    sys.exit(main())
