"""Helps to write --column flags for a table without a header.

Only what cannot be mistaken is filled in. Without their units, a load, a fan's speed and a slow
clock all look like a temperature, so which column that is stays for the user to say.
"""

import re

from thermoledger.logs.columns import names as co
from thermoledger.logs.options import quoted
from thermoledger.model import channels as ch

MAX_LISTED = 8
_UNMISTAKABLE = {
    co.TIME: r".*\d:\d\d:\d\d.*|1\d{9}(\d{3})*(\.\d+)?",
    co.UUID: r"GPU-[-0-9a-f]+",
    co.NAME: r"(NVIDIA|Tesla|GeForce|Quadro) .*",
}
_WITH_UNIT = r"[\d.]+ (W|%|MiB|MHz)"
# nvidia-smi gives a unit to every reading but the temperatures, which are whole numbers.
_BESIDE_UNITS = {ch.DIE: r"[2-9]\d|10\d", co.INDEX: r"[0-7]", ch.POWER_W: r"\d+\.\d\d W"}
_MAY_BE_CELSIUS = r"([1-9]\d|1[01]\d)([.,]\d+)? ?°?C?"


def suggested_flags(rows: list[list[str]]) -> str:
    columns = dict(enumerate(zip(*rows, strict=True), 1))

    def matching(look: str) -> list[int]:
        return [n for n, cells in columns.items() if all(re.fullmatch(look, c) for c in cells)]

    looks = _UNMISTAKABLE | (_BESIDE_UNITS if matching(_WITH_UNIT) else {})
    found = {role: places[0] for role, look in looks.items() if len(places := matching(look)) == 1}
    flags = [f"--column {found[role]}={role}" for role in sorted(found, key=found.__getitem__)]
    if ch.DIE in found:
        return f"Check these against the command that wrote it: {' '.join(flags)}"
    listed = [f"{n} ({quoted(columns[n][0])})" for n in matching(_MAY_BE_CELSIUS)[:MAX_LISTED]]
    return (
        f"Give {' '.join([*flags, '--column N=die'])}, and likewise N=index and N=power_w, with "
        "each N taken from the command that wrote it. Columns in the range of a temperature: "
        + (", ".join(listed) or "none")
    )
