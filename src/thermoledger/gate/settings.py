"""The gate's settings, checked, and their names in the environment."""

from __future__ import annotations

import math
import os
from collections.abc import Container

from thermoledger.gate.errors import HeatConfigError
from thermoledger.model.errors import ThermoledgerError

MODES = ("band", "pace")
TIMEOUT_CHOICES = ("continue", "raise")
DEFAULT_POLL_S = 2.0
MIN_BAND_C = -40.0
MAX_BAND_C = 150.0

PREFIX = "THERMOLEDGER_HEAT_"
TENSORFOLD_PREFIX = "TF_HEAT_"
TENSORFOLD_SUFFIXES = ("HIGH", "LOW", "ROOT", "MODE")
NUMBER_VARIABLES = {"high_c": "HIGH", "low_c": "LOW", "max_wait_s": "MAX_WAIT"}


class Settings:
    """The settings of a gate that is on. Not a dataclass, which is slow to import."""

    def __init__(
        self,
        high_c: float | None,
        low_c: float | None,
        mode: str = "band",
        poll_s: float = DEFAULT_POLL_S,
        max_wait_s: float | None = None,
        on_timeout: str = "continue",
    ) -> None:
        if high_c is None or low_c is None:
            absent = "HIGH" if high_c is None else "LOW"
            raise HeatConfigError(
                f"the heat gate needs both bands or neither, and {absent} is not set "
                f"({absent.lower()}_c or {PREFIX}{absent})"
            )
        self.high_c = _number("HIGH", high_c, MIN_BAND_C, MAX_BAND_C, "°C")
        self.low_c = _number("LOW", low_c, MIN_BAND_C, MAX_BAND_C, "°C")
        if self.low_c > self.high_c:
            raise HeatConfigError(
                f"the heat gate's LOW ({self.low_c:g} °C) is above its HIGH ({self.high_c:g} °C)"
            )
        self.mode = _choice("mode", mode, MODES)
        self.poll_s = _number("poll_s", poll_s, 1e-6, 1e6, "s")
        self.max_wait_s = math.inf
        if max_wait_s is not None:
            self.max_wait_s = _number("max_wait_s", max_wait_s, 0, math.inf, "s")
        self.on_timeout = _choice("on_timeout", on_timeout, TIMEOUT_CHOICES)


def _number(name: str, value: float, least: float, most: float, unit: str) -> float:
    try:
        if least <= value <= most:
            return float(value)
    except TypeError:
        pass
    raise HeatConfigError(
        f"the heat gate's {name} must be a number from {least:g} to {most:g} {unit}, not {value!r}"
    )


def _choice(name: str, value: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise HeatConfigError(
            f"the heat gate's {name} must be {' or '.join(choices)}, not {value!r}"
        )
    return value


def variable(suffix: str) -> tuple[str, str]:
    """The name and text of the first of our and TensorFold's variables that is not empty."""
    prefixes = (PREFIX, TENSORFOLD_PREFIX) if suffix in TENSORFOLD_SUFFIXES else (PREFIX,)
    for name in (prefix + suffix for prefix in prefixes):
        if text := os.environ.get(name, "").strip():
            return name, text
    return PREFIX + suffix, ""


def ledger_url() -> str:
    """The ledger's address, checked, or "" if there is none."""
    name, url = variable("LEDGER")
    if not url:
        return ""
    from thermoledger.net.urls import checked_url, without_login

    try:
        checked_url(url)
    except ThermoledgerError:
        raise HeatConfigError(f"{name} must look like http://HOST:9470") from None
    return without_login(url).rstrip("/")


def from_environment(unless: Container[str]) -> dict[str, object]:
    """The constructor's keywords that the environment sets."""
    keywords: dict[str, object] = {}
    for keyword, suffix in NUMBER_VARIABLES.items():
        name, text = variable(suffix)
        if text and keyword not in unless:
            try:
                keywords[keyword] = float(text)
            except ValueError:
                raise HeatConfigError(
                    f"{name} must be a plain number such as 92 or 87.5, not {text!r}"
                ) from None
    name, text = variable("MODE")
    if text and "mode" not in unless:
        keywords["mode"] = _choice(f"mode ({name})", text.lower(), MODES)
    return keywords
