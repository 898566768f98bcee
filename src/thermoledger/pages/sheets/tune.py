"""The result of `tune`."""

from collections.abc import Callable, Sequence

from thermoledger.measure.run_fit import RANGE_ERRORS
from thermoledger.measure.tuning.points import UNITS, Choice, Point, Result, Sweep, against_highest
from thermoledger.pages.sheets.sheet import Line, Plot, Row, Sheet, number, span

_NOUNS = {"clock_mhz": "Clock cap", "power_limit_w": "Power limit"}
_LIVE_METHOD = (
    "The settings were visited down and up again, so that a warming box or room favours none. "
    "Temperatures are estimates of where the hottest GPU would settle, from a thermal model of the "
    "whole sweep. A range or ± is two standard errors. Power is that of the busy GPUs alone."
)


def install_command(sweep: Sweep, choice: Choice) -> str | None:
    flag = "--max-clock" if sweep.lever == "clock_mhz" else "--max-power"
    command = f"sudo thermoledger install --amend {flag} {choice.point.setting:.0f} --start"
    return command if choice.is_cap else None


def tune_sheet(
    sweep: Sweep, choice: Choice, budget_pct: float, facts: Sequence[tuple[str, str]], is_live: bool
) -> Sheet:
    cells = [_cells(sweep, point, is_live) for point in sweep.points]
    headers = [name for name in cells[0] if any(own[name] != "–" for own in cells)]
    answer, details = _answer(sweep, choice, budget_pct)
    return Sheet(
        title="The coolest setting within a speed budget",
        answer=answer,
        tone="plain",
        details=details,
        headers=headers,
        rows=[
            Row([own[name] for name in headers], "good" if point is choice.point else "plain")
            for point, own in zip(sweep.points, cells, strict=True)
        ],
        remarks=sweep.notes,
        command=install_command(sweep, choice),
        method=[_LIVE_METHOD if is_live else "The figures are the table's own, as it gives them."],
        facts=[*facts, ("Speed budget", f"{budget_pct:g}%")],
        plots=_plots(sweep, choice, budget_pct),
    )


def _answer(sweep: Sweep, choice: Choice, budget_pct: float) -> tuple[str, list[str]]:
    top, unit = sweep.points[0], UNITS[sweep.lever]
    if not choice.is_cap:
        following = against_highest(sweep, sweep.points[1])
        return "No cap is worth it.", [
            f"No lower setting saves enough within {budget_pct:g}% of the speed at "
            f"{top.setting:g} {unit}. The next, {following.point.setting:g} {unit}, gives "
            f"{_effects(following)}."
        ]
    verb = "Cap the clock at" if sweep.lever == "clock_mhz" else "Limit the power to"
    answer = f"{verb} {choice.point.setting:g} {unit}."
    if choice.point is top:
        return answer, [
            "It gets too hot at any higher setting, and lower ones cost too much speed."
        ]
    details = [f"Against {top.setting:g} {unit}, that gives {_effects(choice)}."]
    doubt_pct = RANGE_ERRORS * (choice.speed_change_error_pct or 0)
    if choice.speed_change_pct - doubt_pct < -budget_pct:
        details.append(
            f"The change in speed is uncertain by {doubt_pct:.1f} points, so it may pass the "
            f"budget of {budget_pct:g}%. A longer sweep would narrow that."
        )
    return answer, details


def _effects(choice: Choice) -> str:
    def more(change: float, unit: str, words: tuple[str, str]) -> str:
        return f"{abs(change):.1f}{unit} {words[change > 0]}"

    amounts = "less", "more"
    effects = [f"{more(choice.speed_change_pct, '%', amounts)} speed"]
    if choice.prefill_speed_change_pct is not None:
        effects[0] += (
            f" in decode, {more(choice.prefill_speed_change_pct, '%', amounts)} in prefill"
        )
    effects.append(f"{more(choice.power_change_pct, '%', amounts)} power")
    if choice.cooler_k is not None:
        effects.append(f"a GPU that is {more(-choice.cooler_k, ' K', ('cooler', 'hotter'))}")
    return f"{', '.join(effects[:-1])} and {effects[-1]}"


def _cells(sweep: Sweep, point: Point, is_live: bool) -> dict[str, str]:
    choice, result, prefill = against_highest(sweep, point), point.result, point.prefill
    work = "Tokens" if sweep.counts_tokens else "Runs"
    is_uncapped = is_live and point is sweep.points[0] and not sweep.too_hot
    return {
        _NOUNS[sweep.lever]: f"{point.setting:g} {UNITS[sweep.lever]}"
        + (" (as found)" if is_uncapped else ""),
        f"{work}/s": _with_error(result.speed, result.speed_error),
        "Speed %": f"{choice.speed_change_pct:+.1f}",
        "Power W": _with_error(result.power_w, result.power_error_w),
        f"{work}/J": f"{result.speed / result.power_w:.3g}",
        "Settles °C" if is_live else "Die °C": number(result.settled_c, ".1f"),
        "Range °C": span(result.settled_range_c),
        "Prefill tokens/s": _with_error(prefill.speed, prefill.speed_error) if prefill else "–",
        "Prefill speed %": number(choice.prefill_speed_change_pct, "+.1f"),
        "Prefill W": number(prefill.power_w if prefill and is_live else None),
        "Prefill tokens/J": f"{prefill.speed / prefill.power_w:.3g}" if prefill else "–",
        "Prefill °C": number(prefill.settled_c if prefill and is_live else None, ".1f"),
        "Clock MHz": number(point.clock_mhz if sweep.lever != "clock_mhz" else None),
    }


def _with_error(value: float, error: float | None) -> str:
    form = ",.0f" if value >= 100 else ".1f" if value >= 10 else ".2f" if value >= 0.1 else ".2g"
    return f"{value:{form}}" + ("" if error is None else f" ±{RANGE_ERRORS * error:{form}}")


def _plots(sweep: Sweep, choice: Choice, budget_pct: float) -> list[Plot]:
    x_label = f"{_NOUNS[sweep.lever]}, {UNITS[sweep.lever]}"
    kinds = [("", "die", [(point.setting, point.result) for point in sweep.points])]
    if prefills := [(point.setting, point.prefill) for point in sweep.points if point.prefill]:
        kinds = [("decode", *kinds[0][1:]), ("prefill", "memory", prefills)]

    def plot(
        title: str,
        y_label: str,
        value: Callable[[Result, Result], float | None],
        bounds: Callable[[Result, Result], tuple[float, float] | None] = lambda *_: None,
        levels: Sequence[tuple[str, float]] = (),
    ) -> Plot:
        lines = []
        for label, colour, results in kinds:
            top = results[0][1]
            known = [(x, y, bounds(r, top)) for x, r in results if (y := value(r, top)) is not None]
            xs, ys, ranges = zip(*known, strict=True) if known else ((), (), ())
            lines.append(Line(label, xs, ys, "marked line", colour, ranges))
        return Plot(title, x_label, y_label, lines, levels, choice.point.setting)

    def speed_range(result: Result, top: Result) -> tuple[float, float]:
        doubt = RANGE_ERRORS * (result.speed_error or 0)
        return 100 * (result.speed - doubt) / top.speed, 100 * (result.speed + doubt) / top.speed

    work = "tokens" if sweep.counts_tokens else "runs"
    budget = [("budget", 100 - budget_pct)]
    of_highest = "% of the highest setting's"
    return [
        plot("Speed", of_highest, lambda r, top: 100 * r.speed / top.speed, speed_range, budget),
        plot("Power", "W", lambda r, _: r.power_w),
        plot("Temperature", "°C", lambda r, _: r.settled_c, lambda r, _: r.settled_range_c),
        plot(
            f"{work.capitalize()} per joule",
            of_highest,
            lambda r, top: 100 * r.speed / r.power_w / (top.speed / top.power_w),
        ),
    ]
