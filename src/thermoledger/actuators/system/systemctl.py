"""Runs `systemctl`."""

import subprocess

from thermoledger.model.errors import ThermoledgerError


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
