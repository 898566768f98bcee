"""The text of the systemd units: writing it, and reading back what was written."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.settings import STATE_IN_HOME

GUARD_UNIT = "thermoledger-guard.service"
SERVER_UNIT = "thermoledger-serve.service"
MARK = "# Written by `thermoledger install`. Change it with a drop-in: `systemctl edit UNIT`."
# Where systemd looks for the programs that actions name.
SERVICE_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_WORD = re.compile(r'"((?:[^"\\]|\\.)*)"|(\S+)')
_ESCAPE = re.compile(r"\\x([0-9a-f]{2})|\\(.)|%(%)|\$(\$)")

_GUARD = """{mark}
[Unit]
Description=thermoledger guard: keeps this node from overheating
After=nvidia-persistenced.service
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={start}
ExecReload=/bin/kill -HUP $MAINPID
# After a crash: fans, clocks and limits go back, and the restart takes up the episode.
ExecStopPost={restore}
EnvironmentFile=-%E/thermoledger/environment
WatchdogSec=30
Restart=always
RestartSec=2
# The guard is told to stop first, so that it can undo its actions.
KillMode=mixed
TimeoutStopSec=120
{priority}
[Install]
WantedBy={target}
"""
_PRIORITY = """# A machine that is short of memory or CPU needs its guard most.
OOMScoreAdjust=-900
Nice=-5
"""
_SERVER = """{mark}
[Unit]
Description=thermoledger server: thermal history, dashboard and metrics
After=network.target nvidia-persistenced.service

[Service]
Type=exec
ExecStart={start}
EnvironmentFile=-%E/thermoledger/environment
Restart=always
RestartSec=5
NoNewPrivileges=yes
{user}
[Install]
WantedBy={target}
"""


def is_system() -> bool:
    return os.geteuid() == 0


def default_unit_dir() -> Path:
    return _settings_dir() / ("systemd/system" if is_system() else "systemd/user")


def environment_file() -> Path:
    return _settings_dir() / "thermoledger/environment"


def _settings_dir() -> Path:
    """What systemd calls %E."""
    if is_system():
        return Path("/etc")
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def installed(folder: Path) -> dict[str, str]:
    """The text of each unit in this folder that `install` wrote."""
    return {
        name: (folder / name).read_text(encoding="utf-8", errors="surrogateescape")
        for name in (GUARD_UNIT, SERVER_UNIT)
        if is_ours(folder / name)
    }


def flags_of(text: str) -> list[str]:
    """The flags that a unit of this or an earlier release gives its command."""
    line = _setting(text, "ExecStart") or ""
    words = [_ESCAPE.sub(_unescaped, quoted or bare) for quoted, bare in _WORD.findall(line)]
    if words[1:4] != ["-P", "-m", "thermoledger"]:
        raise ThermoledgerError("a unit's ExecStart was changed by hand; give `install` its flags")
    return words[5:]


def state_dir_of(guard_text: str) -> Path:
    for flag in flags_of(guard_text):
        if flag.startswith("--state-dir="):
            return Path(flag.partition("=")[2])
    raise ThermoledgerError(f"{GUARD_UNIT} names no state directory")


def installed_state_dir(name: str) -> Path | None:
    """Of the installed guard or server. None if there is none, or it was changed by hand."""
    try:
        text = installed(default_unit_dir())[name]
        if user := user_of(text):
            return Path(os.path.expanduser(f"~{user}"), STATE_IN_HOME)
        return state_dir_of(text)
    except (KeyError, OSError, ThermoledgerError):
        return None


def user_of(text: str) -> str | None:
    return _setting(text, "User")


def _setting(text: str, key: str) -> str | None:
    found = re.search(rf"^{key}=(.*)$", text, re.MULTILINE)
    return found[1] if found else None


def _unescaped(found: re.Match[str]) -> str:
    return chr(int(found[1], 16)) if found[1] else found[2] or found[3] or found[4]


def is_ours(path: Path) -> bool:
    return path.is_file() and path.read_bytes().startswith(MARK.encode())


def guard_unit(flags: Sequence[str], state_dir: Path, *, system: bool) -> str:
    state = f"--state-dir={state_dir}"
    return _GUARD.format(
        mark=MARK,
        start=_command("guard", state, *flags),
        restore=_command("guard", state, "--restore=hardware"),
        priority=_PRIORITY if system else "",
        target=_target(system),
    )


def server_unit(flags: Sequence[str], *, system: bool, user: str | None) -> str:
    return _SERVER.format(
        mark=MARK,
        start=_command("serve", *flags),
        user=f"User={user}\n" if user else "",
        target=_target(system),
    )


def _target(system: bool) -> str:
    return "multi-user.target" if system else "default.target"


def _command(*words: str) -> str:
    return " ".join(map(_quoted, (sys.executable, "-P", "-m", "thermoledger", *words)))


def _quoted(word: str) -> str:
    """systemd expands % and $ even inside quotes, and reads C escapes."""
    if re.fullmatch(r"[\w/.:=@,+-]+", word, re.ASCII):
        return word
    escaped = re.sub(r'[\\"]', r"\\\g<0>", word).replace("%", "%%").replace("$", "$$")
    return '"' + re.sub(r"[\x00-\x1f\x7f]", lambda found: f"\\x{ord(found[0]):02x}", escaped) + '"'
