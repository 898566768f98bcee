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

from thermoledger.guard.acting.restore import put_back, withdraw
from thermoledger.guard.state.journal import Lever, Zone
from thermoledger.guard.state.locks import holding_journal
from thermoledger.model.errors import ThermoledgerError

_WAIT = 'trap "" HUP INT TERM; read -r word; [ "$word" = goodbye ] || exec "$@"'
LOCK_WAIT_S = 2.0


class Orders(msgspec.Struct):
    """They travel on the command line, so they hold even where the journal cannot be written."""

    state_dir: str
    fans: list[Lever]
    zone: Zone | None


class CrashCleanup:
    def __init__(self, orders: Orders) -> None:
        command = [sys.executable, "-P", "-m", __name__, msgspec.json.encode(orders).decode()]
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _WAIT, "thermoledger-janitor", *command],
            stdin=subprocess.PIPE,
            start_new_session=True,
        )

    def dismiss(self) -> None:
        self._process.communicate(b"goodbye\n")


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.INFO)
    orders = msgspec.json.decode(sys.argv[1], type=Orders)
    # If the lock stays taken, a new guard has taken over.
    with (
        contextlib.suppress(ThermoledgerError),
        holding_journal(Path(orders.state_dir), LOCK_WAIT_S),
    ):
        if orders.zone:
            withdraw(orders.zone)
        for fan in orders.fans:
            put_back(fan)


if __name__ == "__main__":
    main()
