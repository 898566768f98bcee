"""A sweep as `tune --json` prints it. A point's fields are those of a table's row."""

from thermoledger.measure.tuning.points import Choice, Result, Sweep, against_highest


def sweep_json(sweep: Sweep, choice: Choice, budget_pct: float) -> dict[str, object]:
    return {
        "recommended": _point_json(sweep, choice) | {"is_cap": choice.is_cap},
        "budget_pct": budget_pct,
        "points": [_point_json(sweep, against_highest(sweep, point)) for point in sweep.points],
        "too_hot": sweep.too_hot,
        "notes": sweep.notes,
    }


def _point_json(sweep: Sweep, choice: Choice) -> dict[str, object]:
    point, work = choice.point, "tokens" if sweep.counts_tokens else "runs"
    fields: dict[str, object] = {
        sweep.lever: int(point.setting) if point.setting == int(point.setting) else point.setting,
        "speed_change_pct": choice.speed_change_pct,
        "speed_change_error_pct": choice.speed_change_error_pct,
        "power_change_pct": choice.power_change_pct,
        "cooler_k": choice.cooler_k,
        **_result_json(point.result, work),
        "read_clock_mhz": point.clock_mhz,
        "visits": point.visits,
    }
    if point.prefill:
        fields["prefill_speed_change_pct"] = choice.prefill_speed_change_pct
        fields |= {
            f"prefill_{key}": each for key, each in _result_json(point.prefill, work).items()
        }
    return fields


def _result_json(result: Result, work: str) -> dict[str, object]:
    return {
        f"{work}_per_s": result.speed,
        f"{work}_per_s_error": result.speed_error,
        "power_w": result.power_w,
        "power_error_w": result.power_error_w,
        f"{work}_per_j": float(f"{result.speed / result.power_w:.4g}"),
        "die_c": result.settled_c,
        "die_range_c": result.settled_range_c,
    }
