"""A fan on a Linux hwmon PWM output."""

import os
from pathlib import Path

from thermoledger.model.errors import ThermoledgerError

FULL_DUTY = 255
MANUAL_MODE = 1  # of pwmN_enable: 0 is full speed, and 2 or more is automatic


class PwmFan:
    """In percent. The baseline is the mode that the output was in."""

    def __init__(self, path: str) -> None:
        self._duty = Path(path)
        self._mode = Path(f"{path}_enable")

    def harmless(self) -> int:
        return 100

    def baseline(self) -> int | None:
        try:
            return int(self._mode.read_text())
        except OSError as error:
            raise ThermoledgerError(f"{self._mode}: {error.strerror}") from None
        except ValueError:
            raise ThermoledgerError(f"{self._mode} holds no mode") from None

    def set(self, value: int) -> None:
        _write(self._mode, MANUAL_MODE)
        _write(self._duty, round(value * FULL_DUTY / 100))

    def restore(self, baseline: int | None) -> None:
        """Full speed comes first, so that a fan which stays manual is not left low."""
        try:
            if self.baseline() == MANUAL_MODE:
                _write(self._duty, FULL_DUTY)
        finally:
            if baseline is not None:
                _write(self._mode, baseline)


def _write(path: Path, number: int) -> None:
    try:
        # Not `write_text`, which would create a mistyped file.
        with open(os.open(path, os.O_WRONLY | os.O_TRUNC), "w") as file:
            file.write(f"{number}\n")
    except OSError as error:
        raise ThermoledgerError(f"{path}: {error.strerror}") from None
