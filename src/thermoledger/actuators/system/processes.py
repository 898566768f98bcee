"""Runs a command without a shell, in a session of its own, under a time-out."""

import contextlib
import os
import shlex
import shutil
import signal
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from thermoledger.model.errors import ThermoledgerError

ABORT_CHECK_S = 0.05
KILL_AFTER_S = 0.5
# A child that inherits these could answer the service manager in the guard's name.
_PRIVATE_VARIABLES = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")


def split_command(command: str | Sequence[str]) -> list[str]:
    """Raises ValueError for what cannot be a command."""
    words = shlex.split(command) if isinstance(command, str) else list(command)
    if not words or not words[0]:
        raise ValueError("the command is empty")
    if any("\0" in word for word in words):
        raise ValueError("the command holds a NUL")
    return words


def require_program(name: str) -> None:
    if not shutil.which(name):
        raise ThermoledgerError(f"{name!r} is not a program that can be run; give its whole path")


def run_command(
    words: Sequence[str],
    *,
    timeout_s: float,
    abort: threading.Event,
    variables: Mapping[str, str],
    receipt: Path | None = None,
) -> None:
    """Raises ThermoledgerError unless the command exits with 0.

    The new process itself creates `receipt`, so the file exists exactly if the command was
    launched, wherever the caller may crash.
    """
    try:
        process_id = _spawn(words, variables, receipt)
    except OSError as error:
        raise ThermoledgerError(f"could not be started: {error.strerror}") from None
    statuses: list[int] = []
    reaper = threading.Thread(
        target=lambda: statuses.append(os.waitpid(process_id, 0)[1]), daemon=True
    )
    reaper.start()
    deadline_s = time.monotonic() + timeout_s
    while reaper.is_alive() and time.monotonic() < deadline_s and not abort.is_set():
        reaper.join(ABORT_CHECK_S)
    if not statuses:
        for ending in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process_id, ending)
            reaper.join(KILL_AFTER_S)
        cause = "no longer wanted" if abort.is_set() else f"still running after {timeout_s:g} s"
        raise ThermoledgerError(f"was {cause}, and was killed")
    if code := os.waitstatus_to_exitcode(statuses[0]):
        raise ThermoledgerError(f"exited with {code}" if code > 0 else f"died of signal {-code}")


def _spawn(words: Sequence[str], variables: Mapping[str, str], receipt: Path | None) -> int:
    inherited = {name: text for name, text in os.environ.items() if name not in _PRIVATE_VARIABLES}
    # Standard input is opened twice: first as the receipt, which is all that the receipt is for.
    files = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]
    if receipt:
        files.insert(0, (os.POSIX_SPAWN_OPEN, 0, str(receipt), os.O_WRONLY | os.O_CREAT, 0o600))
    try:
        return os.posix_spawnp(
            words[0],
            list(words),
            inherited | dict(variables),
            file_actions=files,
            setsid=True,
            setsigmask=(),
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ, signal.SIGTSTP),
        )
    except OSError:
        if receipt is None:
            raise
        return _spawn(words, variables, None)  # A full disk must not keep the command from running.
