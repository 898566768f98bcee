"""The pages' files. The chart library comes from its own package, so nothing is fetched."""

import importlib.util
import json
import re
from collections.abc import Mapping
from pathlib import Path

from thermoledger.diagnosis.kinds import FINDING_KINDS
from thermoledger.model import channels
from thermoledger.model.errors import ThermoledgerError

STATIC_DIR = Path(__file__).with_name("static")
CHART_SCRIPT = "uPlot.iife.js"
CHART_STYLE = "uPlot.min.css"
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./([\w.-]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:async )?(?:function|const|class) (\w+))", re.MULTILINE)


def read_assets() -> dict[str, str]:
    """By file name."""
    library = [_chart_library_dir() / name for name in (CHART_SCRIPT, CHART_STYLE)]
    own = sorted(path for path in STATIC_DIR.iterdir() if path.is_file())
    files = {path.name: path.read_text(encoding="utf-8") for path in (*own, *library)}
    return files | {"channels.js": _channels_module(), "findings.js": _findings_module()}


def _findings_module() -> str:
    """The titles in the table of finding kinds, as the pages' scripts import them."""
    titles = {name: kind.title for name, kind in FINDING_KINDS.items()}
    return f"export const FINDING_WORDS = {json.dumps(titles)};\n"


def _channels_module() -> str:
    """The table of channels, as the pages' scripts import it."""
    words = {row.name: row.words for row in channels.TABLE}
    return (
        f"export const SENSORS = {json.dumps(channels.TEMPERATURES)};\n"
        f"export const CHANNEL_WORDS = {json.dumps(words)};\n"
    )


def bundled(entry: str, assets: Mapping[str, str]) -> str:
    """One script, in which each module is a function's scope. It loads faster, and fits a file."""
    scopes: dict[str, str] = {}

    def include(name: str) -> None:
        if name in scopes:
            return
        source = assets[name]
        for _, needed in _IMPORT.findall(source):
            include(needed)
        body = _EXPORT.sub("", _IMPORT.sub(r'const \1 = modules["\2"];', source))
        exported = ", ".join(_EXPORT.findall(source))
        scopes[name] = f'modules["{name}"] = (() => {{\n{body}\nreturn {{ {exported} }};\n}})();'

    include(entry)
    return "\n".join(['(() => {\n"use strict";\nconst modules = {};', *scopes.values(), "})();"])


def _chart_library_dir() -> Path:
    # Found and not imported: only its script is used, and its Python side loads IPython.
    spec = importlib.util.find_spec("uplot")
    folder = Path(spec.origin).with_name("static") if spec and spec.origin else None
    if folder is None or not (folder / CHART_SCRIPT).is_file():
        raise ThermoledgerError("charts need the package uplot-python; reinstall thermoledger")
    return folder
