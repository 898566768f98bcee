"""Makes text from outside safe to print."""

import re

# Controls, changes of direction, and the stand-ins for bytes of a file name that is not UTF-8.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
FORMULA_START = r"['\s]*[=+@-]"


def printable(text: str) -> str:
    return _UNSAFE.sub("?", text)


def to_cell(text: str) -> str:
    """For CSV: a spreadsheet would run text that looks like a formula."""
    return f"'{text}" if re.match(FORMULA_START, text) else text


def from_cell(cell: str) -> str:
    """Undoes `to_cell`."""
    return cell[1:] if cell.startswith("'") and re.match(FORMULA_START, cell) else cell
