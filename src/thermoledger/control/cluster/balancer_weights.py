"""How much traffic each backend of an outside gateway should get. Every gateway has this rule.

It needs only the standard library, because LiteLLM's callback runs it in LiteLLM's process.
"""

import statistics
from collections.abc import Mapping, Set
from typing import NamedTuple

from thermoledger.control.cluster.cap import cap
from thermoledger.model.backend_heat import BackendHeat
from thermoledger.model.events import Event, code_and_reason

FULL_PERCENT = 100
# Never 0: a balancer keeps the last weight that it heard, and must not be left with no backend.
LEAST_PERCENT = 1
# The space between the two keeps a backend from flickering.
LOWER_AT_PERCENT = 85
RESTORE_AT_PERCENT = 95
# Where a backend can only be in or out, a cooldown that allows more than this leaves it in.
RESTING_SHARE = 0.5


class Weight(NamedTuple):
    percent: int
    reason: str
    needs_rest: bool = False  # it should get no new requests if others can take them


def lowered_weights(
    backends: Mapping[str, BackendHeat], lowered: Set[str], max_share: float
) -> dict[str, Weight]:
    """The backends that should get less than the median one, the most pressing first."""
    known = {name: heat for name, heat in backends.items() if heat.device_ids}
    usual = statistics.median_high(heat.weight for heat in known.values()) if known else 1.0
    found = []
    for name, heat in known.items():
        relative = heat.weight / usual if heat.weight < usual else 1.0
        percent = round(FULL_PERCENT * heat.share * relative)
        if percent < (RESTORE_AT_PERCENT if name in lowered else LOWER_AT_PERCENT):
            # Under the cap, a cooldown goes before mere warmth, and an incumbent before its like.
            lead = RESTORE_AT_PERCENT - LOWER_AT_PERCENT if name in lowered else 0
            needs_rest = heat.share <= RESTING_SHARE or heat.at_limit
            weight = Weight(max(LEAST_PERCENT, percent), heat.reason, needs_rest)
            found.append((heat.share == 1, not needs_rest, percent - lead, name, weight))
    return {name: weight for *_, name, weight in sorted(found)[: cap(max_share, len(backends))]}


def weight_events(
    gateway: str,
    before: Mapping[str, Weight],
    after: Mapping[str, Weight],
    backends: Mapping[str, BackendHeat],
    dry_run: bool,
    now_s: float,
) -> list[Event]:
    """The records of the weights that were lowered or restored. `gateway` is its written name."""
    found = []
    for name in sorted(before.keys() ^ after.keys()):
        weight = after.get(name)
        code = f"{gateway.lower()}_weight_{'lowered' if weight else 'restored'}"
        what = f"lowered to {weight.percent}%. {weight.reason}." if weight else "restored."
        event = Event(
            now_s,
            "traffic",
            *code_and_reason(code, f"{gateway}'s weight for {name} is {what}", dry_run=dry_run),
            device_ids=backends[name].device_ids if name in backends else (),
            subject=name,
            numbers={"percent": weight.percent if weight else FULL_PERCENT},
        )
        found.append(event)
    return found
