"""A study as the document that `simulate --json` prints. Tables and plots are drawn from it.

`results` holds each policy's means over the seeds, `changes_pct` its change from `least-loaded`,
and `devices` each GPU's figures. `margins` and `change_margins_pct` are half of the 95% intervals,
by Student's t and paired by seed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from msgspec.structs import replace as with_fields

from thermoledger.sim.run import Strategy
from thermoledger.sim.study import Estimate, Runs, changes, device_means, estimates

Document = dict[str, Any]

BASELINE = "least-loaded"
TRADE_WEIGHTS = (0.0, 0.01, 0.05, 0.25, 1.0, 3.0)
TRADE_FIGURES = ("worst_wear_hours", "latency_p99_s", "throttle_s")


def trade_strategies(thermal: Strategy) -> dict[str, Strategy]:
    """The thermal policy at each of several weights."""
    return {
        _trade_name(weight): replace(
            thermal, placement=with_fields(thermal.placement, heat_weight=weight)
        )
        for weight in TRADE_WEIGHTS
    }


def policy_results(runs: Runs, policies: Sequence[str]) -> Document:
    """`results` has means over the seeds, and `margins` half of their 95% intervals."""
    means = {policy: estimates(runs[policy]) for policy in policies}
    compared = [policy for policy in policies if policy != BASELINE and BASELINE in policies]
    changed = {policy: changes(runs[policy], runs[BASELINE]) for policy in compared}
    return {
        "results": _part(means, 0),
        "margins": _part(means, 1),
        "changes_pct": _part(changed, 0),
        "change_margins_pct": _part(changed, 1),
        "devices": {
            policy: {
                device_id: {name: _rounded(value) for name, value in figures.items()}
                for device_id, figures in device_means(runs[policy]).items()
            }
            for policy in policies
        },
    }


def trade_results(runs: Runs) -> list[Document]:
    """Wear against latency at each weight, as changes from the baseline."""
    points = []
    for weight in TRADE_WEIGHTS:
        changed = changes(runs[_trade_name(weight)], runs[BASELINE])
        wanted = {name: changed[name] for name in TRADE_FIGURES}
        points.append(
            {
                "heat_weight": weight,
                "changes_pct": _field(wanted, 0),
                "change_margins_pct": _field(wanted, 1),
            }
        )
    return points


def _trade_name(weight: float) -> str:
    return f"heat_weight={weight:g}"


def _part(by_policy: Mapping[str, Mapping[str, Estimate | None]], field: int) -> Document:
    return {policy: _field(figures, field) for policy, figures in by_policy.items()}


def _field(figures: Mapping[str, Estimate | None], field: int) -> Document:
    return {name: _rounded(each[field]) if each else None for name, each in figures.items()}


def _rounded(value: float | None) -> float | None:
    if value is None:
        return None
    return int(value) if value == int(value) else round(value, 6)
