"""Runs the user's own load: a command that never outlives the test."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence

from thermoledger.model.errors import ThermoledgerError

CHECK_S = 0.02
_KILL_AFTER_S = 3.0
_KEPT_CHUNKS, _CHUNK_BYTES = 256, 4096
# The pipe closes without a word only if this process is killed.
_END_WITH_US = 'read -r word || { kill -TERM "-$0"; sleep 3; kill -KILL "-$0"; } 2>/dev/null'


def run_load(
    words: Sequence[str], check: Callable[[], None], *, show_output: bool
) -> tuple[int, str]:
    """Its exit status and the end of its output. If `check` raises, the command is ended first."""
    try:
        process = subprocess.Popen(
            words,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            # So that the command numbers the GPUs as the driver does.
            env={"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} | os.environ,
        )
    except OSError as error:
        raise ThermoledgerError(f"{words[0]!r} could not be started: {error.strerror}") from None
    output: deque[bytes] = deque(maxlen=_KEPT_CHUNKS)
    reader = threading.Thread(target=_read, args=(process, output, show_output), daemon=True)
    watcher = subprocess.Popen(
        ["/bin/sh", "-c", _END_WITH_US, str(process.pid)],
        stdin=subprocess.PIPE,
        start_new_session=True,
    )
    try:
        reader.start()
        while _status(process, CHECK_S) is None:
            check()
    finally:
        for ending in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, ending)
            _status(process, _KILL_AFTER_S)
        watcher.communicate(b"ended\n")
    reader.join(_KILL_AFTER_S)
    return process.returncode, b"".join(output.copy()).decode(errors="replace")


def _status(process: "subprocess.Popen[bytes]", wait_s: float) -> int | None:
    with contextlib.suppress(subprocess.TimeoutExpired):
        return process.wait(wait_s)
    return None


def _read(process: "subprocess.Popen[bytes]", output: deque[bytes], show: bool) -> None:
    assert process.stdout
    with process.stdout:
        while chunk := os.read(process.stdout.fileno(), _CHUNK_BYTES):
            output.append(chunk)
            if show:
                # On standard error, so that standard output holds only the result.
                with contextlib.suppress(OSError):
                    sys.stderr.buffer.write(chunk)
                    sys.stderr.buffer.flush()
