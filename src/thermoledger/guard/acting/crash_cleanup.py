"""Frees the fans and the published zone the moment that the guard dies, with or without systemd.

A sleeping shell holds one end of a pipe. If the other end closes without a goodbye, the shell
becomes this module's `main`. Clock caps and power limits stay, since they err on the cool side.
"""

import contextlib
import logging
import subprocess
import sys
from pathlib import Path

import msgspec

from thermoledger.actuators.hardware.base import Control
from thermoledger.guard.acting.restore import put_back, withdraw
from thermoledger.guard.state.journal import Zone
from thermoledger.guard.state.locks import holding_journal
from thermoledger.model.errors import ThermoledgerError

_WAIT = 'trap "" HUP INT TERM; read -r word; [ "$word" = goodbye ] || exec "$@"'
LOCK_WAIT_S = 2.0


class CleanupPlan(msgspec.Struct):
    """What to free. It is passed on the command line, since the journal may be unwritable."""

    state_dir: str
    fans: list[Control]
    zone: Zone | None


class CrashCleanup:
    def __init__(self, plan: CleanupPlan) -> None:
        command = [sys.executable, "-P", "-m", __name__, msgspec.json.encode(plan).decode()]
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _WAIT, "thermoledger-cleanup", *command],
            stdin=subprocess.PIPE,
            start_new_session=True,
        )

    def cancel(self) -> None:
        self._process.communicate(b"goodbye\n")


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.INFO)
    plan = msgspec.json.decode(sys.argv[1], type=CleanupPlan)
    # If the lock stays taken, a new guard has taken over.
    with (
        contextlib.suppress(ThermoledgerError),
        holding_journal(Path(plan.state_dir), LOCK_WAIT_S),
    ):
        if plan.zone:
            withdraw(plan.zone)
        for fan in plan.fans:
            put_back(fan)


if __name__ == "__main__":
    main()
