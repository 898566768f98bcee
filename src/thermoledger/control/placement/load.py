"""What a router knows of a backend from its own traffic."""

import math
from dataclasses import dataclass

from thermoledger.control.placement.settings import Priority

FIRST_GUESS_TOKENS_PER_S = 5000.0
MIN_TOKENS_TO_TIME = 512  # a shorter prompt's time to first token is mostly overhead
LEARNING_RATE = 0.02
MAX_SLOWDOWN = 3.0  # a first token that is later than this was held up by something else
HIGH_PRIORITY_WEIGHT = 2.5  # a delay to such a request counts this many times
# A drained backend still serves when no other can, so its share is tiny rather than 0.
LAST_RESORT_SHARE = 1e-6


@dataclass(slots=True)
class Request:
    """What can be told of a request before it runs."""

    prompt_tokens: int = 0  # an estimate
    priority: Priority = "normal"
    prefixes: tuple[int, ...] = ()  # from `affinity.prefix_hashes`
    streams: bool = False  # whether `Placer.first_token` will be called for it


@dataclass(slots=True, eq=False)
class Backend:
    """One engine. `Placer` makes it and keeps it up to date; others only read it."""

    name: str
    device_ids: tuple[str, ...]
    bit: int  # its place in the prefix index
    outstanding: int = 0
    limit: float = math.inf
    turn: int = 0  # when it was last chosen, counted in requests
    order: float = 0.0  # its cost before the request is known; the shortlist sorts on this
    load_order: float = 0.0  # the same by load alone
    low_priority_limit: float = math.inf
    # From its GPUs.
    share: float = 1.0
    speed: float = 1.0  # what a clock cap is thought to leave of it
    headroom_k: float | None = None
    debt_minutes: float | None = None
    heat_cost: float = 0.0  # a request is priced higher here by this share
    risk_cost: float = 0.0  # and one of high priority by this much more
    # From its traffic.
    prefill_s_per_token: float = 1 / FIRST_GUESS_TOKENS_PER_S  # at full speed
    prefill_until_s: float = -math.inf  # when the prompts sent so far should all have been read
    waiting_tokens: int = 0  # in prompts that have had no first token
    waiting_streams: int = 0
    most_running: float = math.inf  # the largest batch that it has been seen to run
    _last_first_token_s: float = -math.inf
    _timed_tokens: float = 0.0
    _timed_s: float = 0.0
    # Weighted sums of 1, the start time and its square over the running requests.
    _epoch_s: float = 0.0
    _weights: float = 0.0
    _starts: float = 0.0
    _squares: float = 0.0

    def add(self, request: Request, new_tokens: int, now_s: float) -> "Ticket":
        weight = HIGH_PRIORITY_WEIGHT if request.priority == "high" else 1.0
        self.outstanding += 1
        # Times count from the newest start, which keeps the sums small and exact enough.
        self._squares = self.squared_ages(now_s)
        self._starts -= self._weights * (now_s - self._epoch_s)
        self._weights += weight
        self._epoch_s = now_s
        self.waiting_streams += request.streams
        self.waiting_tokens += new_tokens
        from_s = self.prefill_until_s if self.prefill_until_s > now_s else now_s
        self.prefill_until_s = from_s + new_tokens * self.prefill_s_per_token / self.speed
        return Ticket(self, now_s, new_tokens, weight, request.streams)

    def end_prefill(self, ticket: "Ticket", now_s: float) -> None:
        ticket.waiting = False
        self.waiting_streams -= ticket.streams
        self.waiting_tokens -= ticket.new_tokens
        latest_s = now_s + self.waiting_tokens * self.prefill_s_per_token / self.speed
        # With only streams waiting, the queue is known and not just estimated.
        if latest_s < self.prefill_until_s or (ticket.streams and self.waiting_streams):
            self.prefill_until_s = latest_s

    def remove(self, ticket: "Ticket") -> None:
        ticket.finished = True
        self.outstanding -= 1
        start_s = ticket.started_s - self._epoch_s
        self._weights -= ticket.weight
        self._starts -= ticket.weight * start_s
        self._squares -= ticket.weight * start_s * start_s
        if not self.outstanding:  # so that rounding errors do not build up
            self._starts = self._squares = 0.0

    def learn_prefill(self, ticket: "Ticket", now_s: float) -> None:
        """An engine reads prompts in turn, so this one's began when the last one's ended."""
        began_s, tokens = self._last_first_token_s, ticket.new_tokens
        took_s = (
            now_s - (began_s if began_s > ticket.started_s else ticket.started_s)
        ) * self.speed
        self._last_first_token_s = now_s
        running = self.outstanding - self.waiting_streams + 1
        if running > self.most_running or self.most_running == math.inf:
            self.most_running = running
        if tokens >= MIN_TOKENS_TO_TIME and (took_s > 0 or self._timed_s):
            most_s = MAX_SLOWDOWN * tokens * self.prefill_s_per_token
            self._timed_tokens += LEARNING_RATE * (tokens - self._timed_tokens)
            self._timed_s += LEARNING_RATE * (
                (took_s if took_s < most_s else most_s) - self._timed_s
            )
            self.prefill_s_per_token = self._timed_s / self._timed_tokens

    def wait_s(self, turnover_s: float, now_s: float) -> float:
        """How long a new prompt would wait: for those before it, or for a place in the batch."""
        wait_s = self.prefill_until_s - now_s
        if wait_s < 0:  # an overdue first token means that the engine is full or stalled
            wait_s = -wait_s if self.waiting_streams else 0.0
        place_s = (self.outstanding + 1 - self.most_running) * turnover_s
        return place_s if place_s > wait_s else wait_s

    def squared_ages(self, now_s: float) -> float:
        """Summed over its requests. Those of high priority count for more."""
        since_s = now_s - self._epoch_s
        return (self._weights * since_s - 2 * self._starts) * since_s + self._squares


@dataclass(slots=True)
class Ticket:
    """One request on one backend, from `Placer.begin` to `Placer.finish`."""

    backend: Backend
    started_s: float
    new_tokens: int  # of its prompt that the backend has not seen before
    weight: float
    streams: bool
    waiting: bool = True
    finished: bool = False
