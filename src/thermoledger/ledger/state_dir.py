"""What a server keeps in its state directory."""

import fcntl
import logging
import re
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from thermoledger.model.errors import ThermoledgerError
from thermoledger.store.sqlite import SqliteDatabase

log = logging.getLogger(__name__)

LEDGER_FILE = "ledger.sqlite3"
MAX_SPOOL_BYTES = 8 << 30
MOUNTS = Path("/proc/self/mounts")
_NETWORK_TYPES = re.compile(
    r"nfs4?|cifs|smb3|9p|afs|ceph|lustre|gpfs|beegfs|wekafs|panfs|fuse\.(sshfs|glusterfs|ceph-fuse)"
)


@contextmanager
def sole_server(state_dir: Path) -> Iterator[None]:
    state_dir.mkdir(parents=True, exist_ok=True)
    with (state_dir / "serve.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ThermoledgerError(f"another server is already using {state_dir}") from None
        yield


@cache
def warn_if_on_network(state_dir: Path) -> None:
    try:
        lines = MOUNTS.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return
    types = {}  # by mount point; a later mount hides an earlier one
    for _, point, kind, *_ in (line.split(" ") for line in lines):
        types[Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point))] = kind
    folder = state_dir.resolve()
    kind = next((types[each] for each in (folder, *folder.parents) if each in types), "")
    if _NETWORK_TYPES.fullmatch(kind):
        log.warning(
            "%s is on a network file system (%s), where SQLite can corrupt the ledger if two "
            "machines open it. Give --state-dir on a local disk, or --store for PostgreSQL.",
            state_dir,
            kind,
        )


def server_name(state_dir: Path) -> str:
    """Kept across restarts, so that a server gets its own targets and journal back."""
    path = state_dir / "server-id"
    if not (path.exists() and path.read_text().strip()):
        path.write_text(secrets.token_hex(4))
    # The host's name tells apart servers whose disks were cloned from one image.
    return f"{socket.gethostname()}-{path.read_text().strip()}"


def open_spool(state_dir: Path) -> SqliteDatabase:
    return SqliteDatabase(state_dir / "spool.sqlite3", max_bytes=MAX_SPOOL_BYTES)
