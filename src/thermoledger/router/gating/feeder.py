"""Feeds one llama-server its long prompts in growing prefixes, with the gate's wait before each.

The server caches each prefix, so the client's own request then finds its prefill nearly done.
Whatever goes wrong here costs only time: the server alone decides what of its cache it can use.
"""

import asyncio
import contextlib
import logging
import math
import time
from array import array
from collections.abc import Callable

from thermoledger.gate import HeatCancelled, HeatGate, HeatRequest
from thermoledger.model.events import Event
from thermoledger.router.backends.backend import Backend
from thermoledger.router.gating.llama_server import CallFailed, LlamaServer
from thermoledger.router.gating.prompts import FedPrefixes, prefix_digests
from thermoledger.router.settings import GateSettings

# Each step sends the whole prefix again, so quick ones grow until they take this long.
STEP_S = 1.0
# llama-server looks for a client that has left once a second.
HANG_UP_NOTICED_S = 1.5
# Until the client's request has reached its slot, the next prompt could take that slot.
HANDOVER_S = 0.25
MAX_LOSSES = 3
NO_CACHE_LOSSES = 2
NO_CACHE_RETRY_S = 600.0
COMPLAIN_EVERY_S = 60.0

log = logging.getLogger(__name__)


class Feeder:
    def __init__(
        self,
        backend: Backend,
        settings: GateSettings,
        read_c: Callable[[], float],
        poll_s: float,
        report: Callable[[Event], None],
    ) -> None:
        """Raises HeatConfigError unless `read_c` answers now."""
        self.settings = settings
        self.retired = False
        self._backend = backend
        self._report = report
        self._gate = HeatGate(
            settings.high_c,
            settings.low_c,
            mode=settings.mode,
            read=read_c,
            poll_s=poll_s,
            max_wait_s=settings.max_wait_s,
            sleep=self._sleep,
        )
        # Two prompts fed by turns would take each other's slot, which is idle between steps.
        self._turn = asyncio.Lock()
        self._fed = FedPrefixes()
        self._no_cache_until_s = self._complained_s = -math.inf

    @property
    def keeps_prefixes(self) -> bool:
        return time.monotonic() >= self._no_cache_until_s

    async def feed(self, server: LlamaServer, body: bytes | bytearray) -> float | None:
        """Returns the seconds held for heat, or None if it was not a prompt to feed."""
        before_s = None
        try:
            began_s = time.monotonic()
            tokens = await server.tokens(body)
            handover_s = HANDOVER_S + time.monotonic() - began_s
            # The server refuses at once a prompt that does not fit.
            if 2 * self.settings.chunk_tokens < len(tokens) < await server.context_tokens():
                before_s = self._gate.heat_wait_s
                await self._turn.acquire()
                try:
                    await self._feed_in_turn(server, tokens)
                finally:
                    asyncio.get_running_loop().call_later(handover_s, self._turn.release)
        except CallFailed as error:
            self._complain(str(error))
        except Exception:
            log.exception(
                "Feeding a prompt to %s failed, so it goes on ungated", self._backend.name
            )
        # The waits of the prompts before it held this one too.
        return None if before_s is None else self._gate.heat_wait_s - before_s

    async def _feed_in_turn(self, server: LlamaServer, tokens: "array[int]") -> None:
        request = self._gate.request(cancelled=lambda: self.retired)
        began_s = time.time()
        try:
            with request, contextlib.suppress(HeatCancelled):
                await self._run_steps(server, tokens, request)
        finally:
            if request.heat_wait_s:
                self._report_wait(began_s, request.heat_wait_s, len(tokens))

    async def _run_steps(
        self, server: LlamaServer, tokens: "array[int]", request: HeatRequest
    ) -> None:
        chunk = self.settings.chunk_tokens
        digests = prefix_digests(tokens, chunk)
        # In chunks. Steps end on whole ones, so the server forms the batches that it would anyway.
        done, stride = self._fed.chunks_of(digests), 1
        own_steps = kept = losses = 0
        while self.keeps_prefixes:
            await request.wait_async()
            goal = min(done + stride, len(digests))
            # With nothing new to feed, one step still makes sure that the cache holds the rest.
            end = goal * chunk if goal > done else len(tokens) - 1
            began_s, lost_at = time.monotonic(), (done - 1) * chunk
            cached = await server.prefill(tokens[:end], unless_cached_at_most=lost_at)
            self._backend.health.progressed = True
            if cached > lost_at:
                self._fed.add(digests[:goal])
                if goal == len(digests):
                    return  # A wait now would let another request take the cache unnoticed.
                kept += bool(done)
                own_steps += 1
                done, stride = goal, _next_stride(stride, time.monotonic() - began_s)
                continue
            losses += bool(own_steps)
            if losses >= (MAX_LOSSES if kept else NO_CACHE_LOSSES):
                if not kept:
                    self._no_cache_until_s = time.monotonic() + NO_CACHE_RETRY_S
                raise CallFailed("it does not keep the prefixes that it is fed")
            done, stride = cached // chunk, 1
            await asyncio.sleep(HANG_UP_NOTICED_S)

    async def _sleep(self, duration_s: float) -> None:
        backend = self._backend
        backend.health.progressed = True  # A backend that is held has not stalled.
        backend.meters.holding = True
        try:
            await asyncio.sleep(duration_s)
        finally:
            backend.meters.holding = False

    def _complain(self, cause: str) -> None:
        if (now_s := time.monotonic()) - self._complained_s >= COMPLAIN_EVERY_S:
            self._complained_s = now_s
            log.warning("A prompt goes to %s ungated: %s", self._backend.name, cause)

    def _report_wait(self, began_s: float, waited_s: float, prompt_tokens: int) -> None:
        backend, settings = self._backend, self.settings
        backend.meters.heat_wait_s += waited_s
        reason = f"A prompt of {prompt_tokens} tokens waited for {backend.name} to cool."
        log.info("%s heat_wait_s=%.2f", reason, waited_s)
        self._report(
            Event(
                began_s,
                "heat_wait",
                "prompt_held",
                reason,
                device_ids=backend.placed.device_ids,
                subject=backend.name,
                duration_s=waited_s,
                numbers={
                    "heat_wait_s": waited_s,
                    "high_c": settings.high_c,
                    "low_c": settings.low_c,
                },
            )
        )


def _next_stride(stride: int, took_s: float) -> int:
    return max(1, int(stride * STEP_S / max(took_s, STEP_S / 2)))
