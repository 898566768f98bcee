"""The one TOML file. Each part of the product declares its own section as a `Section`."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from thermoledger.model.errors import ThermoledgerError

MAX_SETTINGS_BYTES = 1 << 20
STATE_IN_HOME = ".local/state/thermoledger"
SECTIONS = (
    "ledger",
    "serve",
    "sources",
    "diagnosis",
    "review",
    "accept",
    "placement",
    "cooldown",
    "ceilings",
    "guard",
    "route",
    "alertmanager",
    "haproxy",
    "gateways",
    "kubernetes",
    "slurm",
)


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Base of settings. Check values in `__post_init__`; raise ValueError with the key's name."""


S = TypeVar("S", bound=Section)


class SettingsFile:
    """A parsed settings file, or all defaults where there is none."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path
        self._tables = _read_tables(path) if path else {}

    def has(self, name: str) -> bool:
        return name in self._tables

    def section(self, name: str, shape: type[S], **flags: object) -> S:
        """The section's values, overridden by each flag that is not None."""
        given = {key: value for key, value in flags.items() if value is not None}
        try:
            return msgspec.convert(self._tables.get(name, {}) | given, shape)
        except msgspec.ValidationError as error:
            where = f"{self.path}: " if self.has(name) else ""
            cause = str(error).replace("`$", f"`{name}")
            raise ThermoledgerError(f"{where}[{name}]: {cause}") from None


def default_state_dir() -> Path:
    if chosen := os.environ.get("THERMOLEDGER_STATE_DIR"):
        return Path(chosen)
    state_home = os.environ.get("XDG_STATE_HOME")
    return Path(state_home, "thermoledger") if state_home else Path.home() / STATE_IN_HOME


def _read_tables(path: Path) -> dict[str, dict[str, Any]]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_SETTINGS_BYTES + 1)
        if len(content) > MAX_SETTINGS_BYTES:
            raise ThermoledgerError(f"{path}: a settings file may be 1 MiB at most")
        tables = tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise ThermoledgerError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ThermoledgerError(f"{path}: TOML must be saved as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ThermoledgerError(f"{path}: {error}") from None
    for name, table in tables.items():
        if name not in SECTIONS or not isinstance(table, dict):
            raise ThermoledgerError(
                f"{path}: `{name}` is not a section; the sections are {', '.join(SECTIONS)}"
            )
    return tables


def check_headers(headers: Mapping[str, str]) -> None:
    for name, value in headers.items():
        if not (re.fullmatch(r"[A-Za-z0-9_-]+", name) and re.fullmatch(r"[ -~]*", value)):
            raise ValueError(f"`headers`: {name!r} is not a valid HTTP header")
