"""The head's checkpoint in the state directory. Losing it costs only a slower start."""

import contextlib
import logging
from pathlib import Path

import zstandard

from thermoledger.ledger.ledger import Ledger
from thermoledger.live.checkpoint import Checkpoint, Progress, read_checkpoint
from thermoledger.live.present import Latest
from thermoledger.live.window import Window

log = logging.getLogger(__name__)

CHECKPOINT_FILE = "head.checkpoint"


def save(state_dir: Path, checkpoint: Checkpoint) -> None:
    """If this fails no checkpoint is left, since the journal may soon not reach back to it."""
    path = state_dir / CHECKPOINT_FILE
    partial = path.with_suffix(".partial")
    compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
    try:
        with zstandard.open(partial, "wb", cctx=compressor) as stream:
            checkpoint.write(stream)
        partial.replace(path)
    except OSError:
        for each in (partial, path):
            with contextlib.suppress(OSError):
                each.unlink()
        raise


def load(state_dir: Path, ledger: Ledger) -> tuple[Latest, Window, Progress] | None:
    path, settings = state_dir / CHECKPOINT_FILE, ledger.settings
    try:
        with zstandard.open(path, "rb") as stream:
            found = read_checkpoint(
                stream, ledger.database.name, settings.window_s, ledger.thresholds
            )
            stream.read()  # the checksum is at the end
    except FileNotFoundError:
        return None
    except Exception as error:  # damage can show as any error before the checksum is reached
        log.info("%s is not used, so history is read from the ledger: %s", path, error)
        return None
    return found
