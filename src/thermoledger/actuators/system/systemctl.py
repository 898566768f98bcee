"""Stops and starts systemd units through `systemctl`."""

import subprocess

from thermoledger.model.errors import ThermoledgerError

RUNNING_STATES = ("active", "activating", "reloading", "refreshing")


def systemctl(*words: str, timeout_s: float, user: bool = False) -> str:
    command = ["systemctl", "--no-ask-password", *(["--user"] if user else []), *words]
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout_s,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        raise ThermoledgerError(f"systemctl {words[0]} took more than {timeout_s:g} s") from None
    except OSError as error:
        raise ThermoledgerError(f"systemctl cannot be run: {error.strerror}") from None
    if done.returncode:
        raise ThermoledgerError(f"systemctl {words[0]} failed: {' '.join(done.stderr.split())}")
    return done.stdout.strip()


class Unit:
    def __init__(self, name: str, *, user: bool, timeout_s: float) -> None:
        self._name = name
        self._user = user
        self._timeout_s = timeout_s

    def check(self) -> None:
        if (state := self._run("show", "--value", "--property=LoadState")) != "loaded":
            raise ThermoledgerError(f"systemd says that {self._name} is {state or 'unknown'}")

    def is_running(self) -> bool:
        return self._run("show", "--value", "--property=ActiveState") in RUNNING_STATES

    def stop(self) -> None:
        self._run("stop")

    def start(self) -> None:
        # An engine may take many minutes to load its model.
        self._run("start", "--no-block")

    def _run(self, *words: str) -> str:
        return systemctl(*words, "--", self._name, timeout_s=self._timeout_s, user=self._user)
