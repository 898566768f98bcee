"""Holds a vLLM scheduler's prompts, step by step.

There are two ways. From 0.24, `schedule(throttle_prefills=True)` puts off prompts beside a running
decode. In every release, a step with a budget of no tokens runs nothing at all.
"""

import contextlib
import logging
import math
import time
from collections.abc import Iterator
from typing import Any

from thermoledger.gate.heat_gate import HeatGate
from thermoledger.gate.polling import Polling

NEAR_HIGH_LASTS_S = 60.0

log = logging.getLogger("thermoledger.gate")


def _is_in_prefill(request: Any) -> bool:
    """vLLM's own flag where it has one, from 0.16. A preempted request's recompute counts too."""
    if hasattr(request, "is_prefill_chunk"):
        return bool(request.is_prefill_chunk)
    known_tokens = max(request.num_prompt_tokens, request.num_tokens - 1)
    return bool(request.num_computed_tokens < known_tokens)


class Hold:
    def __init__(self, scheduler: Any, gate: HeatGate, throttles: bool, parallel: Any) -> None:
        self._scheduler = scheduler
        self._gate = gate
        self._throttles = throttles
        self._pipelined = parallel.pipeline_parallel_size > 1
        # Such engines follow an empty step with a dummy batch, for which all the others wait.
        self._in_lockstep = parallel.data_parallel_size > 1
        self._polling = Polling(gate)
        self._near_high_until_s = -math.inf
        self._running_chunk: Any = None
        # For each request still in prefill, the gate's total when it arrived.
        self._arrivals_s: dict[str, float] = {}

    @contextlib.contextmanager
    def step(self) -> Iterator[bool]:
        """Sets the scheduler up for one step, and says whether it must throttle prefills."""
        scheduler = self._scheduler
        if not self._must_see_chunk_end():
            if not self._ask_gate():
                yield False
                return
            if self._throttles and not all(map(_is_in_prefill, scheduler.running)):
                scheduler.prefill_capacity_bound = False  # It would override the throttle.
                yield True
                return
            # After an empty step vLLM sleeps 1 ms, or before 0.14 not at all. That heats a Spark.
            if not self._in_lockstep:
                self._polling.sleep()
        budget, scheduler.max_num_scheduled_tokens = scheduler.max_num_scheduled_tokens, 0
        try:
            yield False
        finally:
            scheduler.max_num_scheduled_tokens = budget

    def note_arrival(self, request_id: str) -> None:
        self._arrivals_s.setdefault(request_id, self._gate.heat_wait_s)

    def note_scheduled(self, output: Any, throttled: bool) -> None:
        for request_id in self._arrivals_s.keys() & output.finished_req_ids:
            self._report(request_id)
        if prefilling := self._arrivals_s.keys() & output.num_scheduled_tokens.keys():
            self._running_chunk = output
            for request in self._scheduler.running:
                if request.request_id not in prefilling:
                    continue
                if not _is_in_prefill(request):
                    self._report(request.request_id)
                elif throttled and self._throttles:
                    self._throttles = False
                    log.warning("heat gate live: vLLM ran a held prompt, so decodes now wait too")
        if not (self._arrivals_s or self._scheduler.running):
            self._gate._summarise()

    def note_executed(self, output: Any) -> None:
        if output is self._running_chunk:
            self._running_chunk = None

    def _has_prefill(self) -> bool:
        running = self._scheduler.running
        if self._scheduler.get_num_unfinished_requests() > len(running):
            return True
        return any(map(_is_in_prefill, running))

    def _must_see_chunk_end(self) -> bool:
        """vLLM schedules a step ahead, where a reading is a chunk old and a pause cools nothing.

        Near HIGH that overlap is given up, unless a pipeline's throughput depends on it.
        """
        return (
            self._running_chunk is not None
            and not self._pipelined
            and time.monotonic() < self._near_high_until_s
            and self._has_prefill()
        )

    def _ask_gate(self) -> bool:
        wanted = self._has_prefill()
        if not (wanted or self._polling.holding):
            return False
        holding = self._polling.ask(wanted=wanted)
        if self._polling.is_near_high:
            self._near_high_until_s = time.monotonic() + NEAR_HIGH_LASTS_S
        return holding

    def _report(self, request_id: str) -> None:
        waited_s = self._gate.heat_wait_s - self._arrivals_s.pop(request_id)
        level = logging.WARNING if waited_s else logging.DEBUG
        log.log(level, "heat gate request: %r heat_wait_s=%.2f", request_id, waited_s)
