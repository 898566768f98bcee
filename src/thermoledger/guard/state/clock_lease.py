"""Lets another program, such as `tune`, cap the clocks through a running guard.

The caps are in a file, and count only while that program holds its lock. So the kernel ends the
lease however the program ends. The guard applies the lowest of these caps and its own.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from thermoledger.guard.state.locks import holding
from thermoledger.model.errors import ThermoledgerError

FOLDER = Path("guard", "clock-lease")
LOCK_WAIT_S = 1.0
MAX_BYTES = 64 << 10


class ClockLease:
    """The other program's side. While it is entered, `set` replaces the caps."""

    def __init__(self, state_dir: Path) -> None:
        self._lock, self._caps = state_dir / FOLDER / "lock", state_dir / FOLDER / "caps"
        self._stack = contextlib.ExitStack()

    @staticmethod
    def is_served(state_dir: Path) -> bool:
        """Whether a guard that controls the clocks is running with this state."""
        return _is_locked(state_dir / FOLDER)

    def __enter__(self) -> "ClockLease":
        try:
            self._lock.touch(0o600)
            if not _is_locked(self._lock):
                self._caps.unlink(missing_ok=True)  # A killed holder leaves its caps behind.
        except OSError as error:
            raise ThermoledgerError(f"{self._lock}: {error.strerror}") from None
        refusal = "another program is already setting the clocks through the guard"
        self._stack.enter_context(holding(self._lock, refusal, LOCK_WAIT_S))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def set(self, caps_mhz: Mapping[str, int]) -> None:
        """By GPU UUID. They take effect at the guard's next poll."""
        draft = self._caps.with_suffix(".draft")
        draft.write_bytes(msgspec.json.encode(dict(caps_mhz)))
        draft.replace(self._caps)


@contextlib.contextmanager
def serving(state_dir: Path) -> Iterator[None]:
    """The guard holds this for as long as it applies leases."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, ThermoledgerError):
            (state_dir / FOLDER).mkdir(parents=True, exist_ok=True)
            stack.enter_context(holding(state_dir / FOLDER, "", LOCK_WAIT_S))
        yield


def leased_caps_mhz(state_dir: Path) -> dict[str, int]:
    if not _is_locked(f"{state_dir}/{FOLDER}/lock"):
        return {}
    try:
        with (state_dir / FOLDER / "caps").open("rb") as file:
            return msgspec.json.decode(file.read(MAX_BYTES), type=dict[str, int])
    except (OSError, msgspec.DecodeError):
        return {}


def _is_locked(path: Path | str) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    finally:
        os.close(descriptor)
    return False
