"""The pages' files, and the markup that carries their scripts. Nothing is fetched from outside."""

import json
import string
from collections.abc import Mapping
from importlib import resources
from itertools import product
from pathlib import Path
from urllib.parse import quote

from thermoledger.diagnosis.kinds import FINDING_KINDS
from thermoledger.model import channels
from thermoledger.model.errors import ThermoledgerError

STATIC_DIR = Path(__file__).with_name("static")
CHART_SCRIPT = "uPlot.iife.js"
CHART_STYLE = "uPlot.min.css"
# What may stand as it is in a data URL, inside JSON, inside a script element.
_PLAIN = " " + "".join(mark for mark in string.punctuation if mark not in '%#<"\\')


def read_assets() -> dict[str, str]:
    """The text of each file, by its name."""
    try:
        folder = resources.files("thermoledger_uplot")  # put there by hatch_build.py
    except ModuleNotFoundError:
        raise ThermoledgerError("the chart library is missing; reinstall thermoledger") from None
    own = sorted(path for path in STATIC_DIR.iterdir() if path.is_file())
    paths = (*own, folder / CHART_SCRIPT, folder / CHART_STYLE)
    files = {path.name: path.read_text(encoding="utf-8") for path in paths}
    return files | {"channels.js": _channels_module(), "findings.js": _findings_module()}


class Modules:
    """A page's ES modules, carried inside it by an import map. The browser links them."""

    def __init__(self, entry: str, assets: Mapping[str, str]) -> None:
        names, urls = [entry], {}
        for name in names:
            source = assets[name]
            # A module in a data URL has no folder, so it finds the others by their bare names.
            for other, mark in product(assets, "\"'"):
                if (path := f"{mark}./{other}{mark}") in source:
                    source = source.replace(path, f"{mark}{other}{mark}")
                    names += [other] if other not in names else []
            named = f"{source}\n//# sourceURL={name}"
            urls[name] = f"data:text/javascript;charset=utf-8,{quote(named, _PLAIN)}"
        self._import_map = json.dumps({"imports": urls})
        # Naming them all at once loads them side by side, and not one level after another.
        self._imports = "".join(f'import "{name}";' for name in names)

    def elements(self, nonce: str) -> str:
        """The script elements that run the entry. What it imports inherits the nonce."""
        return (
            f'<script type="importmap" nonce="{nonce}">{self._import_map}</script>\n'
            f'<script type="module" nonce="{nonce}">{self._imports}</script>'
        )


def _findings_module() -> str:
    """The titles and jobs in the table of finding kinds, as the pages' scripts import them."""
    titles = {name: kind.title for name, kind in FINDING_KINDS.items()}
    jobs = {name: dict(kind.jobs) for name, kind in FINDING_KINDS.items()}
    return (
        f"export const FINDING_WORDS = {json.dumps(titles)};\n"
        f"export const FINDING_JOBS = {json.dumps(jobs)};\n"
    )


def _channels_module() -> str:
    """The table of channels, as the pages' scripts import it."""
    words = {row.name: row.words for row in channels.TABLE}
    return (
        f"export const SENSORS = {json.dumps(channels.TEMPERATURES)};\n"
        f"export const CHANNEL_WORDS = {json.dumps(words)};\n"
    )
