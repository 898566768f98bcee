"""The thermal policy's choice: the backend where a request causes the least delay, heat included.

Every term is in seconds. This runs for each shortlisted backend of each request, so it is one loop
with few calls.
"""

from collections.abc import Sequence
from math import inf

from thermoledger.control.placement.affinity import cached_tokens
from thermoledger.control.placement.load import Backend, Request
from thermoledger.control.placement.pace import Pace
from thermoledger.control.placement.settings import PlacementSettings

# A second before the first token counts this many times, because a user is watching it.
FIRST_TOKEN_WEIGHT = 16.0
# A prompt stalls each running request. That counts by the square of the request's age in typical
# durations, because the oldest requests are the latency's tail. In a full pool, the queue is.
STALL_WEIGHT = 0.45
# Prefill draws the most power. So heat is priced mostly on the prompt, and a hot backend keeps the
# short prompts. Where prompts are a small part of the work, the rest falls on the load.
HEAT_ON_PROMPT, LEAST_HEAT_ON_LOAD = 4.0, 0.25


def least_delay(
    backends: Sequence[Backend],
    request: Request,
    matches: list[tuple[int, int]],
    pace: Pace,
    settings: PlacementSettings,
    now_s: float,
) -> tuple[Backend | None, float]:
    """The best backend that has room, and the share of them on which a prompt would wait."""
    holders, most_cached = matches[0] if matches else (0, 0)
    new_tokens = request.prompt_tokens - most_cached if request.prompt_tokens > most_cached else 0
    high, fade = request.priority == "high", pace.fade
    share_s = pace.request_s / pace.batch  # what one more in a batch adds to each duration
    stall_weight = STALL_WEIGHT * (1 - pace.busy) / (pace.request_s * pace.request_s)
    prompt_heat = HEAT_ON_PROMPT * pace.batch
    load_heat = max(LEAST_HEAT_ON_LOAD, 1 - HEAT_ON_PROMPT * pace.usual_busy)
    best = quickest = None  # with heat, and without it
    best_s = quickest_s = best_first_s = quickest_first_s = inf
    busy = 0
    for backend in backends:
        load_s = backend.load_order * share_s / backend.speed
        wait_s = backend.wait_s(share_s, now_s)
        if wait_s:
            busy += 1
        delay_s = load_s + FIRST_TOKEN_WEIGHT * wait_s
        if delay_s >= best_s:  # the rest only adds
            continue
        tokens: float = new_tokens
        if holders and not backend.bit & holders:
            missed = most_cached - cached_tokens(matches, backend.bit)
            tokens += settings.affinity_weight * missed
        prefill_s = tokens * backend.prefill_s_per_token / backend.speed
        delay_s += prefill_s * (FIRST_TOKEN_WEIGHT + stall_weight * backend.squared_ages(now_s))
        delay_s /= backend.share
        if delay_s < quickest_s:
            quickest, quickest_s, quickest_first_s = backend, delay_s, wait_s + prefill_s
        heat_s = backend.heat_cost * (load_heat * load_s + prompt_heat * prefill_s)
        delay_s += fade * (heat_s + backend.risk_cost * load_s if high else heat_s)
        if delay_s < best_s:
            best, best_s, best_first_s = backend, delay_s, wait_s + prefill_s
    too_late = best_first_s > quickest_first_s + settings.max_delay_s
    return quickest if too_late else best, busy / len(backends)
