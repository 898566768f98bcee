"""Periodic events for the ledger: each backend's share of the traffic, and its time per token."""

import dataclasses
import operator
from collections.abc import Collection
from typing import NamedTuple
from weakref import WeakKeyDictionary

from thermoledger.model.events import Event
from thermoledger.router.backends.backend import Backend
from thermoledger.router.telemetry.meters import TokenTimes

# A mean over many requests is steadier, and months of such events stay small.
TRAFFIC_REPORTS_PER_LATENCY_REPORT = 60


class _Counts(NamedTuple):
    requests: int = 0
    prompt_tokens: int = 0
    shadow_choices: int = 0


class Reports:
    """Each call covers the time since the one before."""

    def __init__(self, now_s: float) -> None:
        self._traffic_since_s = self._latency_since_s = now_s
        self._counts: WeakKeyDictionary[Backend, _Counts] = WeakKeyDictionary()
        self._times: WeakKeyDictionary[Backend, dict[tuple[str, bool], TokenTimes]] = (
            WeakKeyDictionary()
        )

    def traffic(self, backends: Collection[Backend], now_s: float) -> list[Event]:
        since_s, self._traffic_since_s = self._traffic_since_s, now_s
        fresh = {}
        for backend in backends:
            meters, before = backend.meters, self._counts.get(backend, _Counts())
            sent = sum(meters.decisions.values())
            counts = self._counts[backend] = _Counts(
                sent, meters.prompt_tokens, meters.shadow_choices
            )
            fresh[backend] = _Counts(*map(operator.sub, counts, before))
        total, prompt_total, shadow_total = _Counts(*map(sum, zip(*fresh.values(), strict=True)))
        events = []
        for backend, (sent, prompt_tokens, shadow) in fresh.items() if total else ():
            numbers = {"requests": sent, "share": sent / total}
            reason = f"{backend.name} got {sent} of {total} requests"
            if prompt_total:
                numbers["prompt_share"] = prompt_tokens / prompt_total
            if shadow_total:
                numbers |= {"shadow_requests": shadow, "shadow_share": shadow / shadow_total}
                reason += f"; the policy would have sent it {shadow}"
            span = (since_s, now_s)
            events.append(_event(backend, "traffic", "share", reason, backend.name, span, numbers))
        return events

    def latency(self, backends: Collection[Backend], now_s: float) -> list[Event]:
        span, self._latency_since_s = (self._latency_since_s, now_s), now_s
        events = []
        for backend in backends:
            reported = self._times.setdefault(backend, {})
            for key, totals in backend.meters.token_times.items():
                fresh = _difference(totals, reported.get(key, TokenTimes()))
                reported[key] = dataclasses.replace(totals)
                if fresh.requests and fresh.seconds > 0:
                    events.append(_latency_event(backend, *key, fresh, span))
        return events


def _difference(now: TokenTimes, before: TokenTimes) -> TokenTimes:
    pairs = zip(dataclasses.astuple(now), dataclasses.astuple(before), strict=True)
    return TokenTimes(*(later - earlier for later, earlier in pairs))


def _latency_event(
    backend: Backend, model: str, streamed: bool, times: TokenTimes, span: tuple[float, float]
) -> Event:
    numbers = {
        "time_per_token_ms": 1000 * times.seconds / times.tokens,
        "concurrency": times.request_seconds / times.seconds,
        "prompt_bytes": times.prompt_byte_tokens / times.tokens,
        "requests": times.requests,
        "tokens": times.tokens,
    }
    subject = f"{backend.name} ({model[-200:]})" if model else backend.name
    reason = (
        f"{subject} took {numbers['time_per_token_ms']:.1f} ms per token, "
        f"with {numbers['concurrency']:.1f} requests at once"
    )
    code = "streamed" if streamed else "whole"
    return _event(backend, "latency", code, reason, subject, span, numbers)


def _event(
    backend: Backend,
    kind: str,
    code: str,
    reason: str,
    subject: str,
    span: tuple[float, float],
    numbers: dict[str, float],
) -> Event:
    return Event(
        span[0],
        kind,
        code,
        reason + ".",
        device_ids=backend.placed.device_ids,
        subject=subject,
        duration_s=max(0.0, span[1] - span[0]),
        numbers=numbers,
    )
