"""What a router knows of a backend from its own traffic."""

import math
from dataclasses import dataclass

from thermoledger.control.placement.forecast import Forecast
from thermoledger.control.placement.settings import Priority

FIRST_GUESS_TOKENS_PER_S = 5000.0
MIN_TOKENS_TO_TIME = 512  # a shorter prompt's time to first token is mostly overhead
LEARNING_RATE = 0.02
DUTY_TAU_S = 4.0
MAX_DUTY = 2.0
MAX_SLOWDOWN = 3.0  # a first token that is later than this was queueing, not prefilling
HIGH_PRIORITY_AGE = 2.5  # a stall of such a request counts this many times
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
    share: float = 1.0
    forecast: Forecast[float] | None = None
    debt_minutes: float | None = None
    heat_cost: float = 0.0
    history_cost: float = 0.0
    prefill_s_per_token: float = 1 / FIRST_GUESS_TOKENS_PER_S
    prefill_until_s: float = -math.inf  # when the prompts sent so far should all have been read
    waiting_streams: int = 0  # that have had no first token
    duty: float = 0.0  # the share of the last seconds that went to prefill, as of `duty_at_s`
    duty_at_s: float = -math.inf
    _waiting_tokens: int = 0
    _timed_tokens: float = 0.0
    _timed_s: float = 0.0
    _age_weight: float = 0.0
    _weighted_start_s: float = 0.0

    def add(self, request: Request, new_tokens: int, now_s: float) -> "Ticket":
        weight = HIGH_PRIORITY_AGE if request.priority == "high" else 1.0
        idle = self.prefill_until_s <= now_s
        self.outstanding += 1
        self._age_weight += weight
        self._weighted_start_s += weight * now_s
        self.waiting_streams += request.streams
        self._waiting_tokens += new_tokens
        prefill_s = new_tokens * self.prefill_s_per_token
        self.prefill_until_s = (now_s if idle else self.prefill_until_s) + prefill_s
        duty = self.duty * math.exp((self.duty_at_s - now_s) / DUTY_TAU_S) + prefill_s / DUTY_TAU_S
        self.duty = duty if duty < MAX_DUTY else MAX_DUTY
        self.duty_at_s = now_s
        return Ticket(self, now_s, new_tokens, weight, request.streams, idle)

    def end_prefill(self, ticket: "Ticket", now_s: float) -> None:
        ticket.waiting = False
        self.waiting_streams -= ticket.streams
        self._waiting_tokens -= ticket.new_tokens
        latest_s = now_s + self._waiting_tokens * self.prefill_s_per_token
        if latest_s < self.prefill_until_s:
            self.prefill_until_s = latest_s

    def remove(self, ticket: "Ticket") -> None:
        ticket.finished = True
        self.outstanding -= 1
        self._age_weight -= ticket.age_weight
        self._weighted_start_s -= ticket.age_weight * ticket.started_s
        if not self.outstanding:  # so that rounding errors do not build up
            self._weighted_start_s = 0.0

    def learn_prefill(self, tokens: int, took_s: float) -> None:
        if tokens >= MIN_TOKENS_TO_TIME and took_s > 0:
            took_s = min(took_s, MAX_SLOWDOWN * tokens * self.prefill_s_per_token)
            self._timed_tokens += LEARNING_RATE * (tokens - self._timed_tokens)
            self._timed_s += LEARNING_RATE * (took_s - self._timed_s)
            self.prefill_s_per_token = self._timed_s / self._timed_tokens

    def total_age_s(self, now_s: float) -> float:
        """How long its requests have run, summed. Those of high priority count for more."""
        return self._age_weight * now_s - self._weighted_start_s


@dataclass(slots=True)
class Ticket:
    """One request on one backend, from `Placer.begin` to `Placer.finish`."""

    backend: Backend
    started_s: float
    new_tokens: int  # of its prompt that the backend has not seen before
    age_weight: float
    streams: bool
    had_no_queue: bool
    waiting: bool = True
    finished: bool = False
