"""One guard to a node. The locks are on folders, so a full disk cannot refuse them, and the
kernel drops them however the process ends.

The folders are the sysfs root and the NVIDIA module's, so neither the user nor the state directory
matters. A container has its own copies of them, so its guard sees no other.
"""

import contextlib
import errno
import fcntl
import logging
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from thermoledger.guard.state import journal
from thermoledger.model.errors import ThermoledgerError
from thermoledger.sources.registry import SYSFS_ROOT

# Every process that drives NVIDIA GPUs sees this, whatever it is told that /sys is. Holding
# /dev/nvidiactl instead would keep the driver from being unloaded.
NVIDIA_MODULE = Path("/sys/module/nvidia")
RETRY_S = 0.05
_UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EPERM)

log = logging.getLogger(__name__)


def sysfs_roots(specs: Sequence[str]) -> list[Path]:
    """What stands for /sys among these sources. None named means the detected ones."""
    named = [spec.partition(":")[2] for spec in specs or ["sysfs"] if spec.split(":")[0] == "sysfs"]
    return [Path(root).expanduser().absolute() if root else SYSFS_ROOT for root in named]


def node_paths(specs: Sequence[str], *, armed: bool, drives_gpus: bool) -> list[Path]:
    """What every guard of the same node would also lock, whoever runs it with whatever state."""
    uses_gpus = drives_gpus or not specs or not {"nvml", "nvidia-smi"}.isdisjoint(specs)
    roots = sysfs_roots(specs) or ([SYSFS_ROOT] if uses_gpus or armed else [])
    paths = [*roots, NVIDIA_MODULE] if uses_gpus else roots
    return list(dict.fromkeys(path.resolve() for path in paths))


@contextlib.contextmanager
def holding(path: Path, refusal: str, wait_s: float = 0.0) -> Iterator[None]:
    """A path that does not exist, or that this user cannot open, is not locked."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        yield
        return
    try:
        deadline_s = time.monotonic() + wait_s
        while not _lock(descriptor, path):
            if time.monotonic() >= deadline_s:
                raise ThermoledgerError(refusal)
            time.sleep(RETRY_S)
        yield
    finally:
        os.close(descriptor)


def holding_journal(state_dir: Path, wait_s: float) -> contextlib.AbstractContextManager[None]:
    """Held by a guard, and by whatever cleans up after one."""
    refusal = f"a guard is running with the state in {state_dir}; stop it first"
    return holding(state_dir / journal.FOLDER, refusal, wait_s)


def prepare(state_dir: Path) -> None:
    """A path that cannot be a folder is a mistake. One that cannot be written does not stop it."""
    folder = state_dir / journal.FOLDER
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        if error.errno not in _UNWRITABLE:
            raise ThermoledgerError(f"--state-dir {state_dir}: {error.strerror}") from None
        log.error(
            "--state-dir %s: %s. The guard goes on, but a restart will forget what it did.",
            state_dir,
            error.strerror,
        )


def _lock(descriptor: int, path: Path) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:  # NFS locks no folders.
        log.warning("%s cannot be locked against a second guard: %s", path, error.strerror)
    return True
