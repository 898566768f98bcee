"""Finds the device that a row belongs to, from its UUID, host and index cells."""

import re
import unicodedata
from dataclasses import replace

import numpy as np
import polars as pl

from thermoledger.logs.columns import names as co
from thermoledger.model.devices import Device, Limits, gpu_device
from thermoledger.model.series import Floats
from thermoledger.model.text import printable

MAX_NAME_CHARACTERS = 200
BURST_SAMPLE_ROWS = 1000

INDEX_PATTERN = r"(?i)^\s*(?:gpu|cuda|card|nvidia)?[ :_#-]?(\d{1,6})(?:[.,]0+)?\s*$"
_UUID = re.compile(r"GPU-[0-9a-f]{8}-[-0-9a-f]+", re.IGNORECASE)
_ABSENT = re.compile(r"\[.*\]|n/a|null|none|nan|-|", re.IGNORECASE)
_MASKED = re.compile(r"(GPU-)?[-0x*]+|(GPU-)?<?redacted>?", re.IGNORECASE)
_MIG_SLICE = re.compile(r"\s*(MIG-|GPU-C?I\b)")


def is_masked(uuid: str) -> bool:
    return bool(_MASKED.fullmatch(uuid))


def is_mig_slice(cells: dict[str, str | None]) -> bool:
    return any(_MIG_SLICE.match(cells.get(role) or "") for role in (co.UUID, co.INDEX))


def are_hosts(cells: pl.Series) -> bool:
    """Whether a column called `name` holds machines' names, and not GPU models."""
    host = r"^\s*[\w.-]*(node|host|server|worker|compute)[\w.-]*\s*$"
    return cells.null_count() < len(cells) and bool(cells.str.contains(host).all())


def is_unplaced(device: Device) -> bool:
    return device.identity == "position" and device.index is None


def text_of(cell: str | None) -> str | None:
    text = unicodedata.normalize("NFC", (cell or "").strip()[:MAX_NAME_CHARACTERS])
    return None if _ABSENT.fullmatch(text) else printable(text)


def device_of(cells: dict[str, str | None], host: str | None, limits: Limits) -> Device:
    """`cells` are by role. `host` is for rows that name none."""
    texts = {role: text for role, cell in cells.items() if (text := text_of(cell))}
    host, name, label = texts.get(co.HOST, host), texts.get(co.NAME), texts.get(co.INDEX, "")
    numbered = re.match(INDEX_PATTERN, label)
    candidates = (texts.get(co.UUID), label if _UUID.fullmatch(label) else "", texts.get(co.SERIAL))
    uuid = next((text for text in candidates if text and not is_masked(text)), None)
    index = int(numbered[1]) if numbered else None
    device = gpu_device(uuid=uuid, host=host, index=index, name=name, limits=limits)
    if uuid or numbered or not (label := label or texts.get(co.BUS, "")):
        return device
    return replace(device, id=f"{host}/{label}" if host else label)


def rows_per_burst(time_s: Floats, temperature_c: Floats) -> int | None:
    """The size of the bunches in which rows come, if they do, and differ within them."""
    order = np.arange(min(len(time_s), BURST_SAMPLE_ROWS))
    if np.count_nonzero(np.diff(time_s[order]) < 0) > len(order) / 10:
        order = time_s.argsort(kind="stable")[:BURST_SAMPLE_ROWS]
    steps_s = np.abs(np.diff(time_s[order]))
    if len(steps_s) < 5:
        return None
    within = steps_s <= np.sort(steps_s)[-2] / 10
    sizes = np.diff(np.flatnonzero(~within))
    if not len(sizes) or not np.diff(temperature_c[order])[within].any():
        return None
    usual = int(np.median(sizes))
    return usual if 1 < usual <= 32 and np.mean(sizes == usual) > 0.8 else None
