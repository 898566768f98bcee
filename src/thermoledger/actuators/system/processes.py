"""Runs commands without a shell, each in a session of its own and under a time-out."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from thermoledger.model.errors import ThermoledgerError

ABORT_CHECK_S = 0.05
KILL_AFTER_S = 0.5
# A child that inherits these could answer the service manager in the guard's name.
# With INVOCATION_ID, podman would keep a container in the guard's cgroup, to die with it.
_PRIVATE_VARIABLES = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID", "INVOCATION_ID")
MAX_QUOTED_CHARACTERS = 300


class CommandTimedOut(ThermoledgerError):
    """The command was killed, but what it asked of a daemon may still happen."""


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


def output_of(words: Sequence[str], name: str, *, timeout_s: float) -> str:
    """Runs a command that is ours, so that its error output is safe to quote under `name`."""
    try:
        done = subprocess.run(
            words,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=_inherited_variables(),
            timeout=timeout_s,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        raise CommandTimedOut(f"{name} took more than {timeout_s:g} s") from None
    except OSError as error:
        raise ThermoledgerError(f"{words[0]} cannot be run: {error.strerror}") from None
    if done.returncode:
        said = " ".join(done.stderr.split())[:MAX_QUOTED_CHARACTERS]
        raise ThermoledgerError(f"{name} failed: {said or f'it exited with {done.returncode}'}")
    return done.stdout.strip()


def still_runs(receipt: Path, timeout_s: float) -> bool:
    """Whether the command that made this receipt has outlived its guard, and is within its time."""
    try:
        stat = Path("/proc", str(int(receipt.read_text())), "stat").read_bytes()
        age_s = time.time() - receipt.stat().st_mtime
    except (OSError, ValueError):
        return False
    return abs(age_s) < timeout_s and not stat.rpartition(b") ")[2].startswith(b"Z")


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
    if receipt:
        with contextlib.suppress(OSError):
            receipt.write_text(str(process_id))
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
        raise ThermoledgerError(status_words(code))


def status_words(status: int) -> str:
    return f"exited with {status}" if status > 0 else f"died of signal {-status}"


def _inherited_variables() -> dict[str, str]:
    return {name: text for name, text in os.environ.items() if name not in _PRIVATE_VARIABLES}


def _spawn(words: Sequence[str], variables: Mapping[str, str], receipt: Path | None) -> int:
    # Standard input is opened twice: first as the receipt, which is all that the receipt is for.
    files = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]
    if receipt:
        files.insert(0, (os.POSIX_SPAWN_OPEN, 0, str(receipt), os.O_WRONLY | os.O_CREAT, 0o600))
    try:
        return os.posix_spawnp(
            words[0],
            list(words),
            _inherited_variables() | dict(variables),
            file_actions=files,
            setsid=True,
            setsigmask=(),
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ, signal.SIGTSTP),
        )
    except OSError:
        if receipt is None:
            raise
        return _spawn(words, variables, None)  # A full disk must not keep the command from running.
