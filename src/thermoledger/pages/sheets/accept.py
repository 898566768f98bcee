"""The result of `accept`."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from thermoledger.measure.acceptance import WORST_FIRST, Acceptance, Criteria, Verdict, worst
from thermoledger.measure.runs import Run
from thermoledger.model import channels
from thermoledger.model.series import Track
from thermoledger.model.words import counted, device_label, duration
from thermoledger.pages.sheets.sheet import Line, Plot, Row, Sheet, Tone, gpu_axis, number, span

_TONES: dict[Verdict, Tone] = {"fail": "bad", "inconclusive": "unsure", "pass": "plain"}
_HEADERS = (
    *("GPU", "Verdict", "Loaded for", "Load W", "Read °C", "Settles °C", "Range °C", "Limit °C"),
    *("Resistance K/kW", "Against peers K", "Against its slot K"),
)
_MOST_PLOTTED = 16
_MOST_NAMED = 8
_COLUMNS = 300
_METHOD = (
    "A thermal model of each GPU's run gives an estimate of where its die would settle at full "
    "power and the design inlet. A GPU passes when the whole range of that estimate is under its "
    "limit, the load was long and heavy enough, and no other check fails. Peers are the other GPUs "
    "of its kind at the same power."
)

Judged = tuple[Run, Acceptance]


def accept_sheet(
    judged: Sequence[Judged], criteria: Criteria, facts: Sequence[tuple[str, str]]
) -> Sheet:
    verdict = worst(found.verdict for _, found in judged)
    ranked = sorted(judged, key=lambda pair: WORST_FIRST.index(pair[1].verdict))
    cells = [_cells(*pair) for pair in ranked]
    shown = [n for n in range(len(_HEADERS)) if any(own[n] != "–" for own in cells)]
    identities = [
        (device_label(run.device), f"{run.device.name or 'GPU'}, {run.device.id}")
        for run, _ in ranked[:_MOST_PLOTTED]
        if run.device.identity == "hardware"
    ]
    return Sheet(
        title="Thermal acceptance test",
        answer=_answer(verdict, ranked),
        tone=_TONES[verdict],
        details=list(_reasons(ranked, verdict)),
        headers=[_HEADERS[n] for n in shown],
        rows=[
            Row([own[n] for n in shown], _TONES[found.verdict])
            for own, (_, found) in zip(cells, ranked, strict=True)
        ],
        word_columns=2,
        remarks=list(_remarks(ranked, verdict)),
        method=[_METHOD],
        facts=[*facts, ("Criteria", _criteria_words(criteria)), *identities],
        plots=[_overview(judged), *(p for each in _plotted(ranked) for p in _history(*each))],
    )


def _answer(verdict: Verdict, ranked: Sequence[Judged]) -> str:
    counts = Counter(found.verdict for _, found in ranked)
    if len(counts) == 1:
        every = (
            f"all {counted(len(ranked), 'GPU')}"
            if ranked[1:]
            else device_label(ranked[0][0].device)
        )
        return f"{verdict.capitalize()}: {every}."
    words = {"fail": "failed", "inconclusive": "inconclusive", "pass": "passed"}
    parts = ", ".join(f"{counts[each]:,} {words[each]}" for each in WORST_FIRST if counts[each])
    return f"{verdict.capitalize()}: of {counted(len(ranked), 'GPU')}, {parts}."


def _reasons(ranked: Sequence[Judged], verdict: Verdict) -> Iterator[str]:
    """Every failure, or for the other verdicts the example that most needs reading."""
    own = [(run, found) for run, found in ranked if found.verdict == verdict]
    if verdict == "pass":
        own = [max(own, key=lambda pair: pair[1].heat.settled_c if pair[1].heat else 0)]
    elif verdict == "inconclusive":
        own = list({_deciding(found): (run, found) for run, found in reversed(own)}.values())
    for run, found in own[:_MOST_NAMED]:
        alike = sum(f.verdict == verdict and _deciding(f) == _deciding(found) for _, f in ranked)
        others = f" and {alike - 1:,} more" if verdict == "inconclusive" and alike > 1 else ""
        hottest = ", the hottest" if verdict == "pass" and ranked[1:] else ""
        reasons = [check.reason for check in found.checks if check.verdict == "fail"]
        yield f"{device_label(run.device)}{others}{hottest}: {' '.join(reasons) or found.reason}"
    if own[_MOST_NAMED:]:
        yield f"The reasons for {len(own) - _MOST_NAMED:,} more are in --json."


def _deciding(found: Acceptance) -> str:
    return next(check.name for check in found.checks if check.verdict == found.verdict)


def _remarks(ranked: Sequence[Judged], verdict: Verdict) -> Iterator[str]:
    if verdict == "fail":
        yield from _reasons(ranked, "inconclusive")
    heats = [found.heat for _, found in ranked if found.heat]
    if not all(heat.is_full_power_known for heat in heats):
        yield "No power limit is known, so the load that ran stands for full power; see --power."
    bases = {heat.inlet_basis for heat in heats}
    if "fitted" in bases:
        yield "No inlet was read, so the fitted model's stands in for it; see --inlet."
    if "unknown" in bases:
        yield "No inlet was read, so the range allows for a room from 18 to 27 °C; see --inlet."
    lacking = [n for n in ranked[0][1].not_checked if all(n in f.not_checked for _, f in ranked)]
    if lacking:
        yield f"Not checked, since the readings do not show them: {', '.join(lacking)}."


def _cells(run: Run, found: Acceptance) -> list[str]:
    heat, resistance = found.heat, found.cooling.resistance_k_per_w if found.cooling else None
    of_heat = ["–"] * 6
    if heat:
        of_heat = [duration(heat.loaded_s), number(heat.loaded_w), number(heat.loaded_c)]
        of_heat += [number(heat.settled_c), span(heat.settled_range_c), number(heat.limit_c)]
    return [
        device_label(run.device),
        found.verdict,
        *of_heat,
        number(resistance and 1000 * resistance, ".1f"),
        number(found.peer_offset_k, "+.1f"),
        number(found.slot_offset_k, "+.1f"),
    ]


def _criteria_words(criteria: Criteria) -> str:
    return (
        f"design inlet {criteria.design_inlet_c:g} °C; {criteria.min_load_share:.0%} of full power "
        f"for {duration(criteria.min_loaded_s)}; at most {criteria.max_throttled_s:g} s of "
        f"throttling, {criteria.max_corrected_errors:g} corrected errors and no uncorrected one"
    )


def _overview(judged: Sequence[Judged]) -> Plot:
    heats = [(place, f.verdict, f.heat) for place, (_, f) in enumerate(judged) if f.heat]
    lines = [
        Line(
            verdict,
            [place for place, own, _ in heats if own == verdict],
            [heat.settled_c for _, own, heat in heats if own == verdict],
            "dots",
            colour,
            [heat.settled_range_c for _, own, heat in heats if own == verdict],
        )
        for verdict, colour in zip(WORST_FIRST, ("die", "power_w", "memory"), strict=True)
    ]
    limits = [("limit", limit_c) for limit_c in {heat.limit_c for _, _, heat in heats}]
    x_label, names = gpu_axis([run.device for run, _ in judged])
    return Plot("Where each would settle", x_label, "°C", lines, limits, x_names=names)


def _plotted(ranked: Sequence[Judged]) -> list[tuple[Run, Run | None]]:
    """Each GPU that did not pass, or else the hottest, beside a typical one of the others."""
    heated = sorted((f.heat.loaded_c, n) for n, (_, f) in enumerate(ranked) if f.heat)
    if not heated:
        return [(run, None) for run, _ in ranked[:1]]
    typical = ranked[heated[(len(heated) - 1) // 2][1]][0]
    failed = [run for run, found in ranked if found.verdict == "fail"][:_MOST_PLOTTED]
    runs = failed or [ranked[heated[-1][1]][0]]
    return [(run, None if run is typical else typical) for run in runs]


def _history(run: Run, typical: Run | None) -> Iterator[Plot]:
    label = device_label(run.device)
    shown = [(run, label, "die")]
    if typical:
        shown.insert(0, (typical, f"{device_label(typical.device)}, a typical one", "memory"))
    for channel, title, unit in ((channels.DIE, "die", "°C"), (channels.POWER_W, "power", "W")):
        lines = [
            _means(each.tracks[channel], words, colour)
            for each, words, colour in shown
            if channel in each.tracks
        ]
        yield Plot(f"{label}: {title}", "minutes", unit, lines)


def _means(track: Track, label: str, colour: str) -> Line:
    starts = np.unique(np.linspace(0, len(track), _COLUMNS, endpoint=False).astype(np.intp))
    means = np.add.reduceat(track.values, starts) / np.diff(starts, append=len(track))
    minutes = (track.time_s[starts] - track.time_s[0]) / 60
    return Line(label, minutes.tolist(), means.tolist(), "line", colour)
