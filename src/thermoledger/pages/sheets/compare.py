"""The result of `compare`."""

from collections import Counter
from collections.abc import Sequence

from thermoledger.diagnosis.thermal.comparison import SMALLEST_CHANGE, Verdict
from thermoledger.measure.pairing import Pair, Side
from thermoledger.model.devices import Device
from thermoledger.model.words import counted, device_label
from thermoledger.pages.sheets.sheet import Line, Plot, Row, Sheet, Tone, gpu_axis, number, span

_TONES: dict[Verdict, Tone] = {
    "worse": "bad",
    "better": "good",
    "unclear": "unsure",
    "same": "plain",
}
_HEADERS = "GPU", "Cooling", "Resistance %", "Range %", "Cooler K", "At W", "With the room K"
_MOST_NAMED = 8
_MOST_PLOTTED = 7
_METHOD = (
    "Thermal resistance is how many kelvins each watt adds, from a thermal model of each side. A "
    "warmer room or another load does not change it. A range is two standard errors, and includes "
    "how much runs of a healthy GPU differ. The last column is the change that was read at matched "
    "power, with the room's own change left in."
)


def compare_sheet(
    pairs: Sequence[Pair], unpaired: Sequence[Device], facts: Sequence[tuple[str, str]]
) -> Sheet:
    order = list(_TONES)
    ranked = sorted(pairs, key=lambda pair: order.index(pair.change.verdict))
    verdict = ranked[0].change.verdict
    changed = [pair for pair in ranked if pair.change.verdict in ("worse", "better")]
    unclear = [pair for pair in ranked if pair.change.verdict == "unclear"]
    remarks = [
        f"{_label(pair)} is another GPU than before: {pair.before.device.id} is now "
        f"{pair.after.device.id}."
        for pair in pairs
        if pair.is_swapped
    ][:_MOST_NAMED]
    if unpaired:
        names = ", ".join(map(device_label, unpaired[:_MOST_NAMED]))
        remarks.append(f"Left out as on one side only: {counted(len(unpaired), 'GPU')} ({names}).")
    told = [*changed[:_MOST_NAMED], *unclear[:1]] or [max(ranked, key=_size)]
    return Sheet(
        title="Cooling before and after",
        answer=_answer(ranked),
        tone=_TONES[verdict],
        details=[f"{_label(pair)}: {pair.change.reason}" for pair in told],
        headers=_HEADERS,
        rows=[Row(_cells(pair), _TONES[pair.change.verdict]) for pair in ranked],
        word_columns=2,
        remarks=remarks,
        method=[_METHOD],
        facts=facts,
        plots=[_overview(pairs), *map(_curves, changed[:_MOST_PLOTTED] or told)],
    )


def _answer(ranked: Sequence[Pair]) -> str:
    counts = Counter(pair.change.verdict for pair in ranked)
    words = {verdict: "the same" if verdict == "same" else verdict for verdict in _TONES}
    if len(counts) == 1:
        every = f" on all {counted(len(ranked), 'GPU')}" if ranked[1:] else ""
        return f"The cooling is {words[ranked[0].change.verdict]}{every}."
    parts = ", ".join(f"{words[verdict]} on {count:,}" for verdict, count in counts.items())
    return f"Of {counted(len(ranked), 'GPU')}, the cooling is {parts}."


def _label(pair: Pair) -> str:
    return device_label(pair.after.device)


def _size(pair: Pair) -> float:
    return abs(pair.change.resistance_change or 0)


def _percent(bounds: tuple[float, float] | None) -> tuple[float, float] | None:
    return bounds and (100 * bounds[0], 100 * bounds[1])


def _cells(pair: Pair) -> list[str]:
    change = pair.change
    return [
        _label(pair),
        change.verdict,
        number(change.resistance_change and 100 * change.resistance_change, "+.1f"),
        span(_percent(change.resistance_change_range), "+.1f"),
        number(change.cooler_k, "+.1f"),
        number(change.power_w),
        number(change.observed_cooler_k, "+.1f"),
    ]


def _overview(pairs: Sequence[Pair]) -> Plot:
    known = [(n, p.change) for n, p in enumerate(pairs) if p.change.resistance_change is not None]
    line = Line(
        "",
        [place for place, _ in known],
        [100 * (change.resistance_change or 0) for _, change in known],
        "dots",
        "ink",
        [_percent(change.resistance_change_range) for _, change in known],
    )
    x_label, names = gpu_axis([pair.after.device for pair in pairs])
    return Plot(
        "Change in thermal resistance",
        x_label,
        "%",
        [line],
        [("worse", 100 * SMALLEST_CHANGE), ("better", -100 * SMALLEST_CHANGE)],
        x_names=names,
    )


def _curves(pair: Pair) -> Plot:
    def line(side: Side, label: str, colour: str) -> Line:
        bands = sorted(
            (power_w, die_c)
            for curve in (cooling.curve for cooling in side.coolings)
            for power_w, die_c, share in zip(curve.power_w, curve.die_c, curve.share, strict=True)
            if share
        )
        x, y = [power_w for power_w, _ in bands], [die_c for _, die_c in bands]
        return Line(label, x, y, "dots" if side.coolings[1:] else "marked line", colour)

    lines = [line(pair.before, "before", "power_w"), line(pair.after, "after", "memory")]
    return Plot(f"{_label(pair)}: a steeper line is worse", "steady power, W", "°C", lines)
