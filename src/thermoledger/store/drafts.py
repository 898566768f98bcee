"""Files that appear under their name only once they are complete."""

import contextlib
import fcntl
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

_PREFIX = ".thermoledger-draft-"


@contextlib.contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Yields where to write. That file then becomes `path`, unless one has appeared there.

    Only SIGKILL or a power cut leaves a draft behind, and the next one in its folder removes it.
    """
    with contextlib.ExitStack() as stack:
        stack.enter_context(_exiting_on(signal.SIGTERM, signal.SIGHUP))
        with _locked(path.parent):
            _remove_abandoned(path.parent)
            scratch = tempfile.TemporaryDirectory(prefix=_PREFIX, dir=path.parent)
            folder = Path(stack.enter_context(scratch))
            stack.enter_context(_locked(folder))
        yield (draft := folder / "draft")
        with _locked(path.parent) as parent:
            if not path.exists():
                draft.rename(path)
                with contextlib.suppress(OSError):  # not every file system syncs a folder
                    os.fsync(parent)


def _remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError), _locked(folder, fcntl.LOCK_NB):
            shutil.rmtree(folder)


@contextlib.contextmanager
def _locked(folder: Path, flags: int = 0) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        except OSError:
            if flags:  # Otherwise go on unlocked: a network file system may not lock folders.
                raise
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _exiting_on(*numbers: int) -> Iterator[None]:
    """Turns signals that would end the process at once into an exit that cleans up."""

    def leave(number: int, _: object) -> None:
        raise SystemExit(128 + number)

    is_main = threading.current_thread() is threading.main_thread()
    taken = [n for n in numbers if is_main and signal.getsignal(n) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, leave)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
