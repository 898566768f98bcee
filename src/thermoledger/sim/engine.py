"""One inference engine: steps of chunked prefill and decode, a prefix cache, and throttling.

Each step gives every running request a token, and spends the rest of its token budget on prompts.
Steps that are alike make one run, so the engine jumps from one change to the next.
"""

from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from math import exp, inf, log

BLOCK_TOKENS = 512
THROTTLED_STRETCH = 1.35
THROTTLED_POWER = 0.7  # of the power above idle


@dataclass(frozen=True, slots=True)
class Hardware:
    """The defaults are an H100 that serves a mid-sized model. Powers are of each GPU."""

    prefill_tokens_per_s: float = 12_000
    step_s: float = 0.018
    step_s_per_request: float = 0.0004
    max_batch: int = 48
    step_tokens: int = 2048  # the budget of one step
    cache_blocks: int = 1000
    idle_w: float = 100
    decode_w: float = 330
    full_batch_extra_w: float = 200
    prefill_w: float = 700
    throttle_c: float = 87
    max_clock_mhz: int = 1980

    def saturation_per_s(self, prompt_tokens: float, output_tokens: float) -> float:
        """Requests of this mean size served per second, with full steps and no cache hits."""
        steps = max(
            output_tokens / self.max_batch, (prompt_tokens + output_tokens) / self.step_tokens
        )
        own_s = prompt_tokens / self.prefill_tokens_per_s + output_tokens * self.step_s_per_request
        return 1 / (own_s + steps * self.step_s)


@dataclass(slots=True)
class Job:
    number: int  # unique
    prompt_tokens: int
    output_tokens: int
    blocks: Sequence[int] = ()  # an id for each block of the prompt and all that precedes it
    cached_tokens: int = 0
    unread_tokens: int = -1  # of its prompt, once the engine has begun on it
    throttled_steps: float = 0.0  # of its decode; final once it has finished


Listener = Callable[[Job, float], None]


class Engine:
    """Call `fire` when the time reaches `next_event_s`, which any call may change.

    Its power is counted above idle and at the full clock. `fast_w` is that power as the dies' fast
    pole has followed it. The engine throttles from `trip_w` of it down to `release_w`.
    """

    def __init__(
        self, hardware: Hardware, fast_tau_s: float, on_first_token: Listener, on_finish: Listener
    ) -> None:
        self.hardware = hardware
        self.next_event_s = inf
        self.energy_j = self.fast_w = self.throttled_s = 0.0
        self.throttled = False
        self._fast_tau_s = fast_tau_s
        self._on_first_token = on_first_token
        self._on_finish = on_finish
        self._now_s = 0.0
        self._speed = self._pace = 1.0  # by its clocks; and with any throttling
        self._trip_w, self._release_w = inf, -inf
        self._waiting: deque[Job] = deque()
        self._decoding: list[tuple[int, int, Job]] = []  # a heap, by the step that ends each
        self._steps = 0
        self._throttled_steps = 0.0
        self._cache: OrderedDict[int, None] = OrderedDict()
        # The run of steps under way. Its times are at full speed.
        self._run_steps = 0
        self._step_s = self._left_s = inf
        self._run_w = self._power_w = 0.0
        self._prefills = False
        self._read: list[Job] = []  # whose prompts it completes
        self._crossing_is_next = False

    def submit(self, job: Job, now_s: float) -> None:
        self._waiting.append(job)
        if not self._run_steps:
            self.advance(now_s)
            self._begin_run()
        elif not self._prefills and len(self._decoding) < self.hardware.max_batch:
            # It joins once the step under way has ended.
            self.advance(now_s)
            dropped = min(int(self._left_s / self._step_s), self._run_steps - 1)
            self._run_steps -= dropped
            self._left_s -= dropped * self._step_s
            self._plan()

    def set_conditions(self, speed: float, trip_w: float, release_w: float) -> None:
        """Call `advance` first."""
        self._speed, self._trip_w, self._release_w = speed, trip_w, release_w
        self.throttled = self.fast_w > (release_w if self.throttled else trip_w)
        self._plan()

    def advance(self, now_s: float) -> None:
        """Move on to a time no later than `next_event_s`."""
        elapsed_s, power_w = now_s - self._now_s, self._power_w
        self._now_s = now_s
        self.energy_j += power_w * elapsed_s
        self.fast_w = power_w + (self.fast_w - power_w) * exp(-elapsed_s / self._fast_tau_s)
        self._left_s -= elapsed_s * self._pace
        if self.throttled:
            self.throttled_s += elapsed_s
            self._throttled_steps += elapsed_s * self._pace / self._step_s

    def fire(self) -> None:
        now_s = self.next_event_s
        self.advance(now_s)
        if self._crossing_is_next:
            self.throttled = not self.throttled
            self._plan()
            return
        decoding = self._decoding
        steps = self._steps = self._steps + self._run_steps
        if self._read:
            for job in self._read:
                job.throttled_steps = -self._throttled_steps
                heappush(decoding, (steps + job.output_tokens - 1, job.number, job))
                self._on_first_token(job, now_s)
            self._read = []
        while decoding and decoding[0][0] <= steps:
            job = heappop(decoding)[2]
            job.throttled_steps += self._throttled_steps
            self._on_finish(job, now_s)
        self._begin_run()

    def _begin_run(self) -> None:
        hardware, decoding = self.hardware, self._decoding
        batch = len(decoding)
        steps, prefill_s = decoding[0][0] - self._steps if batch else 0, 0.0
        self._prefills = bool(self._waiting) and batch < hardware.max_batch
        if self._prefills:
            steps, tokens = self._take_prompts(batch, steps)
            prefill_s = tokens / hardware.prefill_tokens_per_s
        self._run_steps = steps
        if steps:
            decode_s = hardware.step_s + hardware.step_s_per_request * batch
            decode_w = hardware.decode_w + hardware.full_batch_extra_w * batch / hardware.max_batch
            step_s = self._step_s = decode_s + prefill_s
            step_j = decode_s * decode_w + prefill_s * hardware.prefill_w
            self._run_w, self._left_s = step_j / step_s - hardware.idle_w, steps * step_s
        else:
            self._run_w, self._step_s, self._left_s = 0.0, inf, inf
        self._plan()

    def _take_prompts(self, batch: int, steps_to_finish: int) -> tuple[int, int]:
        """The steps of the next run, and the prompt tokens in each."""
        waiting, budget = self._waiting, self.hardware.step_tokens - batch
        room, places = budget, self.hardware.max_batch - batch
        while waiting and room and places:
            job = waiting[0]
            if job.unread_tokens < 0:
                if job.blocks:
                    hit_tokens = BLOCK_TOKENS * self._reuse(job.blocks)
                    job.cached_tokens = min(job.prompt_tokens, hit_tokens)
                job.unread_tokens = job.prompt_tokens - job.cached_tokens
            if job.unread_tokens > room:
                steps = 1 if self._read else (job.unread_tokens - 1) // room
                if 0 < steps_to_finish < steps:
                    steps = steps_to_finish
                job.unread_tokens -= steps * room
                return steps, budget
            room, places = room - job.unread_tokens, places - 1
            self._read.append(waiting.popleft())
        return 1, budget - room

    def _plan(self) -> None:
        if self.throttled:
            self._pace = self._speed / THROTTLED_STRETCH
            power_w, level_w = self._run_w * THROTTLED_POWER, self._release_w
            crosses = power_w < level_w
        else:
            self._pace = self._speed
            power_w, level_w = self._run_w, self._trip_w
            crosses = power_w > level_w
        self._power_w = power_w
        wait_s = self._left_s / self._pace if self._left_s > 0 else 0.0
        if crosses:
            ratio = (power_w - self.fast_w) / (power_w - level_w)
            crossing_s = self._fast_tau_s * log(ratio) if ratio > 1 else 0.0
            if crosses := crossing_s < wait_s:
                wait_s = crossing_s
        self._crossing_is_next = crosses
        self.next_event_s = self._now_s + wait_s

    def _reuse(self, blocks: Sequence[int]) -> int:
        """Cache the blocks, and return how many at their start were there already."""
        cache = self._cache
        hits = next((i for i, block in enumerate(blocks) if block not in cache), len(blocks))
        # Backwards, so that the end of a prompt is evicted before its start.
        for block in reversed(blocks):
            cache[block] = None
            cache.move_to_end(block)
        while len(cache) > self.hardware.cache_blocks:
            cache.popitem(last=False)
        return hits
