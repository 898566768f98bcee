"""The gate, in its blocking, asyncio and non-blocking forms."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable

from thermoledger.gate.errors import HeatConfigError
from thermoledger.gate.ranks import Gather, agree_at_start
from thermoledger.gate.settings import DEFAULT_POLL_S, Settings, from_environment

# Importing typing, logging or asyncio would take most of the time that this import may.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Self

    from thermoledger.gate.stepper import LocalWait, Stepper

Cancelled = Callable[[], object] | None

CANCEL_CHECK_S = 0.125


class HeatGate:
    """Pauses work above `high_c` until it has fallen to `low_c`. With no bands, does nothing.

    `read()` returns °C; a string names built-in sensors instead, such as "zones,nvml".
    `gather(values)` returns the element-wise maximum over all ranks. With it, every rank must
    build its gate, and then call it, in the same order.
    """

    def __init__(
        self,
        high_c: float | None = None,
        low_c: float | None = None,
        *,
        mode: str = "band",
        read: Callable[[], float] | str | None = None,
        gather: Gather | None = None,
        poll_s: float = DEFAULT_POLL_S,
        max_wait_s: float | None = None,
        on_timeout: str = "continue",
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], object] | None = None,
    ) -> None:
        self._settings: Settings | None = None
        self._stepper: Stepper | None = None
        self._has_ranks = gather is not None
        self._sleep = sleep
        self._open_wait: LocalWait | None = None
        refusal = None
        if high_c is not None or low_c is not None:
            from thermoledger.gate import stepper

            try:
                self._settings = Settings(high_c, low_c, mode, poll_s, max_wait_s, on_timeout)
                self._stepper = stepper.Stepper(self._settings, read, gather, clock)
            except HeatConfigError as error:
                refusal = error
        if gather is not None:
            agree_at_start(gather, self._settings, refusal)
        if refusal:
            raise refusal

    @classmethod
    def from_env(cls, **keywords: Any) -> Self:
        """A gate set by THERMOLEDGER_HEAT_* or TF_HEAT_*. Keywords win over both, unless None."""
        keywords = {name: value for name, value in keywords.items() if value is not None}
        try:
            keywords.update(from_environment(unless=keywords))
        except HeatConfigError as refusal:
            if "gather" in keywords:
                agree_at_start(keywords["gather"], None, refusal)
            raise
        return cls(**keywords)

    @property
    def enabled(self) -> bool:
        return self._stepper is not None

    @property
    def heat_wait_s(self) -> float:
        """All the time waited so far, cancelled waits included."""
        return self._stepper.heat_wait_s if self._stepper else 0.0

    def wait(self, cancelled: Cancelled = None) -> float:
        """Call before each chunk. Returns the seconds waited."""
        return HeatRequest(self, cancelled).wait()

    async def wait_async(self, cancelled: Cancelled = None) -> float:
        """`wait`, for an event loop. Cancelling the task cancels the wait on every rank."""
        return await HeatRequest(self, cancelled).wait_async()

    def should_hold(self, cancelled: Cancelled = None) -> bool:
        """Whether to leave the next chunk for later. Ask again until it says no; then run one."""
        if self._stepper is None:
            return False
        wait = self._open_wait
        if wait is None or wait.outcome:
            wait = self._open_wait = self._stepper.begin()
        self._stepper.step(wait, _is_cancelled(cancelled, self._stepper, wait))
        return not wait.outcome

    def request(self, cancelled: Cancelled = None) -> HeatRequest:
        """A context that adds up the waits of one request."""
        return HeatRequest(self, cancelled)

    def _summarise(self) -> None:
        if self._stepper:
            self._stepper.summarise()

    def _pause_left_s(self) -> float:
        """After `should_hold` said yes: the time until its answer can change."""
        return max(self._open_wait.left_s(), 0.0) if self._open_wait else 0.0

    def _is_near_high(self, margin_k: float) -> bool:
        if self._settings is None or self._stepper is None or self._stepper.hottest_c is None:
            return False
        return self._stepper.hottest_c > self._settings.high_c - margin_k


class HeatRequest:
    """Adds up one request's waits. Leaving the context logs the pacing summary."""

    def __init__(self, gate: HeatGate, cancelled: Cancelled) -> None:
        self.heat_wait_s = 0.0
        self._stepper = gate._stepper
        self._has_ranks = gate._has_ranks
        self._sleep = gate._sleep
        self._cancelled = cancelled

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._stepper:
            self._stepper.summarise()

    def wait(self) -> float:
        stepper = self._stepper
        if stepper is None:
            return 0.0
        wait = stepper.begin()
        try:
            while True:
                pause_s = stepper.step(wait, _is_cancelled(self._cancelled, stepper, wait))
                if wait.outcome:
                    return wait.waited_s
                (self._sleep or time.sleep)(self._next_sleep_s(wait, pause_s))
        finally:
            self._close(stepper, wait)

    async def wait_async(self) -> float:
        import asyncio

        stepper = self._stepper
        if stepper is None:
            return 0.0
        wait = stepper.begin()
        try:
            while True:
                cancelled = _is_cancelled(self._cancelled, stepper, wait)
                if self._has_ranks:  # An exchange blocks until the slowest rank arrives.
                    pause_s = await asyncio.to_thread(stepper.step, wait, cancelled)
                else:
                    pause_s = stepper.step(wait, cancelled)
                if wait.outcome:
                    return wait.waited_s
                slept = (self._sleep or asyncio.sleep)(self._next_sleep_s(wait, pause_s))
                await (slept if isinstance(slept, Awaitable) else asyncio.sleep(0))
        except asyncio.CancelledError:
            if self._has_ranks:
                await asyncio.to_thread(stepper.cancel, wait)
            raise
        finally:
            self._close(stepper, wait)

    def _next_sleep_s(self, wait: LocalWait, pause_s: float) -> float:
        # Any rank may have a cancel to pass on, so ranks always sleep in slices.
        if self._has_ranks or self._cancelled is not None:
            pause_s = min(pause_s, CANCEL_CHECK_S)
        wait.unslept_s -= pause_s
        return pause_s

    def _close(self, stepper: Stepper, wait: LocalWait) -> None:
        if not wait.outcome:
            stepper.abandon(wait)
        self.heat_wait_s += wait.waited_s


def _is_cancelled(cancelled: Cancelled, stepper: Stepper, wait: LocalWait) -> bool:
    try:
        return cancelled is not None and bool(cancelled())
    except Exception:
        stepper.cancel(wait)  # The other ranks are about to wait for this one.
        raise
