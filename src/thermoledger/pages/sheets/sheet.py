"""A result: the short answer, then a table, remarks and plots.

A ledger keeps sheets as JSON, so fields may be added but not changed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from thermoledger.model.devices import Device

Tone = Literal["good", "bad", "unsure", "plain"]
Style = Literal["line", "dashes", "dots", "marked line"]


@dataclass(frozen=True, slots=True)
class Line:
    label: str
    x: Sequence[float]
    y: Sequence[float]
    style: Style = "line"
    colour: str = "die"  # a variable of base.css
    ranges: Sequence[tuple[float, float] | None] = ()  # of each y


@dataclass(frozen=True, slots=True)
class Plot:
    title: str
    x_label: str
    y_label: str
    lines: Sequence[Line]
    levels: Sequence[tuple[str, float]] = ()  # rules across it
    chosen_x: float | None = None
    x_names: Sequence[str] = ()  # where x counts devices from 0


@dataclass(frozen=True, slots=True)
class Row:
    cells: Sequence[str]
    tone: Tone = "plain"


@dataclass(frozen=True, slots=True)
class Sheet:
    title: str
    answer: str
    tone: Tone
    details: Sequence[str]  # the sentences under the answer
    headers: Sequence[str]
    rows: Sequence[Row]  # the most pressing first
    word_columns: int = 1  # those that hold words come first; the rest hold numbers
    remarks: Sequence[str] = ()
    command: str | None = None  # what to run next
    method: Sequence[str] = ()  # on the page only, as are the next two
    facts: Sequence[tuple[str, str]] = ()
    plots: Sequence[Plot] = field(default_factory=list)


def number(value: float | None, form: str = ".0f") -> str:
    return "–" if value is None else format(value, form)


def span(bounds: tuple[float, float] | None, form: str = ".0f") -> str:
    return "–" if bounds is None else f"{bounds[0]:{form}} to {bounds[1]:{form}}"


def gpu_axis(devices: Sequence[Device]) -> tuple[str, list[str]]:
    """The label of an axis with a place for each GPU, and their names if they share a host."""
    if len({device.host for device in devices}) == 1:
        return "GPU", [str(device.index or 0) for device in devices]
    return "GPUs in order of host and index", []
