"""Runs `systemctl`."""

from thermoledger.actuators.system.processes import output_of


def systemctl(*words: str, timeout_s: float, user: bool = False) -> str:
    command = ["systemctl", "--no-ask-password", *(["--user"] if user else []), *words]
    return output_of(command, f"systemctl {words[0]}", timeout_s=timeout_s)
