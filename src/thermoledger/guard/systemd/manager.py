"""Replaces the running units without ending the guard's episode."""

import getpass
import logging
import os
import shlex
import time
from collections.abc import Mapping
from pathlib import Path

from thermoledger.actuators.system.systemctl import systemctl
from thermoledger.guard.state import postmortem
from thermoledger.guard.state.files import replace_file
from thermoledger.guard.systemd import units
from thermoledger.model.errors import ThermoledgerError

TIMEOUT_S = 200.0
POLL_S = 0.2
LINGER_DIR = Path("/var/lib/systemd/linger")

log = logging.getLogger(__name__)


def call(*words: str) -> str:
    return systemctl(*words, timeout_s=TIMEOUT_S, user=not units.is_system())


def write_units(folder: Path, texts: Mapping[str, str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        replace_file(folder / name, text.encode("utf-8", "surrogateescape"))


def is_running(name: str) -> bool:
    """True also between a crash and its restart."""
    state = call("show", "--property=ActiveState", "--value", name)
    return state in ("active", "activating", "reloading")


def restart(name: str, text: str) -> None:
    """Starts the unit from its new text. The guard undoes nothing on the way."""
    if name != units.GUARD_UNIT:
        call("restart", name)
        return
    if process_id := _main_process(name):
        postmortem.note_handover(units.state_dir_of(text))
        # A killed guard of any release leaves its episode in the journal. SIGTERM would undo it.
        call("kill", "--kill-who=main", "--signal=SIGKILL", name)
        deadline_s = time.monotonic() + TIMEOUT_S
        while _main_process(name) == process_id:
            if time.monotonic() > deadline_s:
                raise ThermoledgerError(f"{name} did not end within {TIMEOUT_S:g} s")
            time.sleep(POLL_S)
    # Not `restart`, which would stop the guard that systemd may just have started by itself.
    call("start", name)


def load_environment() -> set[str]:
    """Gives this process the services' variables, such as tokens, and returns their names."""
    try:
        lines = units.environment_file().read_text(errors="replace").splitlines()
    except OSError:
        return set()
    names = set()
    for line in lines:
        name, _, value = (part.strip() for part in line.partition("="))
        if name.isidentifier():
            try:
                os.environ.setdefault(name, " ".join(shlex.split(value)))
            except ValueError:
                continue
            names.add(name)
    return names


def warn_unless_lingering() -> None:
    if not units.is_system() and not (LINGER_DIR / (user := getpass.getuser())).exists():
        log.warning(
            "Your own units end when you log out, and do not start at boot. To keep this machine "
            "guarded, run `sudo loginctl enable-linger %s`, or install as root.",
            user,
        )


def _main_process(name: str) -> int:
    answer = call("show", "--property=MainPID", "--value", name)
    return int(answer) if answer.isdecimal() else 0
