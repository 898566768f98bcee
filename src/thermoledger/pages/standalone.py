"""One HTML file that holds its data, scripts and styles, and may load nothing else."""

import base64
import hashlib
import html
import os
import secrets
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import msgspec

from thermoledger.model.errors import ThermoledgerError
from thermoledger.pages.assets import (
    CHART_SCRIPT,
    CHART_STYLE,
    Modules,
    read_assets,
)

_STYLES = (CHART_STYLE, "base.css", "parts.css", "print.css")


def render(title: str, entry: str, data: Mapping[str, object], plain: Sequence[str]) -> str:
    """`entry` is the module that draws `data`. `plain` is for viewers that run no scripts."""
    assets = read_assets()
    nonce = secrets.token_urlsafe()
    style = "\n".join(assets[name] for name in _STYLES)
    policy = (
        f"default-src 'none'; script-src 'nonce-{nonce}'; style-src {style_digest(style)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    document = {**data, "title": title, "version": version("thermoledger")}
    embedded = msgspec.json.encode(document).decode().replace("<", "\\u003c")
    lines = "".join(f"<li>{html.escape(line)}</li>" for line in plain)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{html.escape(title)}</title>
<link rel="icon" href="data:,">
<style>{style}</style>
<noscript><h1>{html.escape(title)}</h1><ul>{lines}</ul>
<p>Open this file in a browser to see its plots.</p></noscript>
<main id="view"></main>
<script type="application/json" id="data">{embedded}</script>
<script nonce="{nonce}">{assets[CHART_SCRIPT]}</script>
{Modules(entry, assets).elements(nonce)}
</html>
"""


def check_destination(path: Path, inputs: Sequence[object] = ()) -> None:
    """Before the long work. `--html *.csv` must not put a page in place of the first log."""
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise ThermoledgerError(f"cannot write a page to {path}")
    if path.is_file() and path.stat().st_size:
        is_input = any(os.path.exists(str(each)) and path.samefile(str(each)) for each in inputs)
        if is_input or path.suffix.lower() not in (".html", ".htm"):
            raise ThermoledgerError(f"{path} exists and is not a page, so it is left as it is")


def style_digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
