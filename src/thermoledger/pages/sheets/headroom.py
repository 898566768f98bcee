"""The result of `headroom`."""

from collections.abc import Iterator, Mapping, Sequence

from thermoledger.measure.headroom import Headroom, Worsening
from thermoledger.model.devices import Device
from thermoledger.model.words import counted, device_label
from thermoledger.pages.sheets.sheet import Line, Plot, Row, Sheet, number, span

_HEADERS = (
    *("GPU", "Left K", "Left today K", "Peak °C", "Limit °C", "Peak W"),
    *("Slower at peak %", "Slower overall %", "Past its record K"),
)
_MOST_ROWS = 500
_FAR_K = 10.0
_METHOD = (
    "Each GPU's fitted model gives its temperature at its usual peak load, and a warmer inlet adds "
    "to that one for one. Fans that have speed to spare would make up for some of it. The speed "
    "lost is an estimate, from the power that it must shed and what that cost in real sweeps."
)


def headroom_sheet(
    ranked: Sequence[Headroom],
    devices: Mapping[str, Device],
    change: Worsening,
    facts: Sequence[tuple[str, str]],
) -> Sheet:
    """`ranked` has the least headroom first."""
    known = [each for each in ranked if each.headroom_k is not None]
    throttling = [each for each in known if each.throttles]
    what = _change_words(change)
    if not known:
        answer = "No GPU's headroom is known."
    elif throttling:
        answer = f"{what}, {len(throttling):,} of {counted(len(known), 'GPU')} would throttle."
    else:
        answer = f"{what}, no GPU would throttle."
    details = []
    if known:
        least, label = known[0], device_label(devices[known[0].id])
        least_of = ", which is the least" if known[1:] else ""
        details.append(f"{label} has {least.headroom_k:.1f} K left{least_of}.")
        if least.throttles:
            details = [
                f"{label} would be {abs(least.headroom_k or 0):.1f} K past its limit, and an "
                f"estimated {span(least.peak_speed_loss_pct)}% slower at its peak load."
            ]
        details.append(_extrapolation(known))
    return Sheet(
        title="Headroom to throttling",
        answer=answer,
        tone="bad" if throttling else "plain" if known else "unsure",
        details=details,
        headers=_HEADERS,
        rows=[
            Row(_cells(each, devices[each.id]), "bad" if each.throttles else "plain")
            for each in ranked[:_MOST_ROWS]
        ],
        remarks=list(_remarks(ranked, known)),
        method=[_METHOD],
        facts=facts,
        plots=_plots(known, change),
    )


def _change_words(change: Worsening) -> str:
    parts = []
    if change.inlet_k:
        way = "warmer" if change.inlet_k > 0 else "cooler"
        parts.append(f"the inlet {abs(change.inlet_k):g} K {way}")
    if change.resistance_share:
        parts.append(f"{100 * change.resistance_share:+g}% resistance in the loop or heatsink")
    return f"With {' and '.join(parts)}" if parts else "As it is cooled today"


def _extrapolation(known: Sequence[Headroom]) -> str:
    beyond_k = max(each.beyond_seen_k or 0 for each in known)
    if not beyond_k:
        return "Every GPU has been seen this hot, so nothing is extrapolated."
    rough = " That is far, so take it as rough." if beyond_k > _FAR_K else ""
    return f"This extrapolates up to {beyond_k:.1f} K beyond the peaks that were seen.{rough}"


def _remarks(ranked: Sequence[Headroom], known: Sequence[Headroom]) -> Iterator[str]:
    if unknown := len(ranked) - len(known):
        yield (
            f"The headroom of {counted(unknown, 'GPU')} is unknown. It takes readings of power and "
            "temperature over five minutes or more of a full or changing load."
        )
    if unfitted := sum(each.basis == "readings" for each in known):
        gpus = counted(unfitted, "GPU")
        yield f"No model could be fitted to {gpus}, so the readings stand in for it."
    if ranked[_MOST_ROWS:]:
        gpus = counted(len(ranked), "GPU")
        yield f"The table ends after {_MOST_ROWS} of {gpus}; --json has them all."


def _cells(found: Headroom, device: Device) -> list[str]:
    return [
        device_label(device),
        number(found.headroom_k, ".1f"),
        number(found.headroom_now_k, ".1f"),
        number(found.peak_c),
        number(found.limit_c),
        number(found.peak_w),
        span(found.peak_speed_loss_pct if found.throttles else None),
        span(found.speed_loss_pct if found.throttles else None, ".1f"),
        number(found.beyond_seen_k, ".1f"),
    ]


def _plots(known: Sequence[Headroom], change: Worsening) -> list[Plot]:
    every = max(1, len(known) // 300)
    counts = list(range(1, len(known) + 1))[::every]
    after_k = [each.headroom_k or 0 for each in known][::every]
    today_k = sorted(each.headroom_now_k or 0 for each in known)[::every]
    lines = [Line("today", counts, today_k, "dots", "power_w")]
    if change != Worsening():
        lines.append(Line("after the change", counts, after_k, "dots"))
    # Each GPU starts to throttle at the rise that uses up its headroom.
    steps = [
        (k + change.inlet_k, n - every * lower)
        for k, n in zip(after_k, counts, strict=True)
        for lower in (1, 0)
    ]
    rises = Line("", [k for k, _ in steps], [max(n, 0) for _, n in steps])
    return [
        Plot("Kelvins left", "GPUs, least first", "K", lines, [("throttling", 0.0)]),
        Plot("GPUs that throttle", "rise of the inlet, K", "GPUs", [rises]),
    ]
