"""A plot as SVG, which needs no script and so prints and survives a ticket system."""

import math
from collections.abc import Iterator
from html import escape

from thermoledger.pages.sheets.sheet import Line, Plot

_WIDTH, _HEIGHT = 460, 250
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 14, 10, 42
_MOST_NAMES = 16


class _Axis:
    def __init__(self, values: list[float], start: float, end: float) -> None:
        low, high = min(values), max(values)
        margin = 0.06 * (high - low) or 0.05 * abs(high) or 1.0
        self.low, self.high = low - margin, high + margin
        self._start, self._end = start, end

    def __call__(self, value: float) -> str:
        share = (value - self.low) / (self.high - self.low)
        return f"{self._start + share * (self._end - self._start):.1f}"

    def ticks(self) -> list[tuple[float, str]]:
        rough = (self.high - self.low) / 6
        unit = 10 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        counts = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [(count * step, f"{count * step:,.6g}") for count in counts]


def figure(plot: Plot) -> str:
    lines = [line for line in plot.lines if len(line.x)]
    if not lines:
        return ""
    ends = [end for line in lines for bounds in line.ranges if bounds for end in bounds]
    heights = [*(y for line in lines for y in line.y), *ends, *(y for _, y in plot.levels)]
    room = [-0.3, len(plot.x_names) - 0.7] if plot.x_names else []
    x = _Axis([*(x for line in lines for x in line.x), *room], _LEFT, _WIDTH - _RIGHT)
    y = _Axis(heights, _HEIGHT - _BOTTOM, _TOP)
    parts = [*_frame(plot, x, y), *(part for line in lines for part in _drawn(line, x, y))]
    keys = "".join(
        f'<span class="{line.colour}">{"╌" if line.style == "dashes" else "●"}</span> '
        f"{escape(line.label)} "
        for line in lines
        if line.label
    )
    return (
        f"<figure><figcaption><b>{escape(plot.title)}</b> <small>{keys}</small></figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(plot.title)}">'
        f"{''.join(parts)}</svg></figure>"
    )


def _frame(plot: Plot, x: _Axis, y: _Axis) -> Iterator[str]:
    right, bottom = _WIDTH - _RIGHT, _HEIGHT - _BOTTOM
    for value, words in y.ticks():
        yield f'<path class="grid" d="M{_LEFT} {y(value)}H{right}"/>'
        yield _text(words, _LEFT - 6, float(y(value)) + 4, "end")
    every = math.ceil(len(plot.x_names) / _MOST_NAMES) or 1
    for value, words in list(enumerate(plot.x_names))[::every] or x.ticks():
        yield _text(words, float(x(value)), bottom + 16)
    yield _text(plot.x_label, (_LEFT + right) / 2, _HEIGHT - 6)
    yield f'<g transform="rotate(-90)">{_text(plot.y_label, -(_TOP + bottom) / 2, 12)}</g>'
    for words, value in plot.levels:
        yield f'<path class="level" d="M{_LEFT} {y(value)}H{right}"/>'
        yield _text(words, _LEFT + 4, float(y(value)) - 4, "start")
    if plot.chosen_x is not None:
        yield f'<path class="chosen" d="M{x(plot.chosen_x)} {_TOP}V{bottom}"/>'


def _drawn(line: Line, x: _Axis, y: _Axis) -> Iterator[str]:
    points = [(x(across), y(up)) for across, up in zip(line.x, line.y, strict=True)]
    yield f'<g class="{line.colour}">'
    if line.style != "dots":
        kind = "dashes" if line.style == "dashes" else "line"
        yield f'<polyline class="{kind}" points="{" ".join(map(",".join, points))}"/>'
    for (across, _), bounds in zip(points, line.ranges, strict=False):
        if bounds:
            yield f'<path class="line" d="M{across} {y(bounds[0])}V{y(bounds[1])}"/>'
    if line.style in ("dots", "marked line"):
        radius = 3.5 if len(points) < 100 else 1.5
        yield from (f'<circle cx="{across}" cy="{up}" r="{radius}"/>' for across, up in points)
    yield "</g>"


def _text(words: str, x: float, y: float, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(words)}</text>'
