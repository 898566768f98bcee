"""Suggests --column flags for a table without a header. A guess is never applied unasked."""

import re

from thermoledger.logs.columns import names as co
from thermoledger.model import channels as ch

# For each role, the first free column whose every cell looks like this.
_LOOKS = {
    co.TIME: r".*\d:\d\d:\d\d.*|1\d{9}(\d{3})*(\.\d+)?",
    co.UUID: r"GPU-[-0-9a-f]+",
    co.INDEX: r"\d|1[0-5]",
    co.NAME: r"(NVIDIA|Tesla|GeForce|Quadro) .*",
    ch.DIE: r"([1-9]\d|10\d)(\.\d)?",
    ch.POWER_W: r"\d+\.\d\d( W)?",
}


def suggested_flags(rows: list[list[str]]) -> str:
    columns = list(zip(*rows, strict=True))
    roles: dict[int, str] = {}
    for role, look in _LOOKS.items():
        for position, cells in enumerate(columns, 1):
            # A small number after the readings is more likely an idle GPU's load than its index.
            too_late = role == co.INDEX and position > len(roles) + 2
            if position not in roles and not too_late and _all_match(look, cells):
                roles[position] = role
                break
    if ch.DIE not in roles.values():
        return "For example: --column 1=time --column 2=die"
    flags = " ".join(f"--column {position}={roles[position]}" for position in sorted(roles))
    return f"Check this guess against the command that wrote it: {flags}"


def _all_match(look: str, cells: tuple[str, ...]) -> bool:
    return all(re.fullmatch(look, cell) for cell in cells)
