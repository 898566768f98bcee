"""The requests of a run: drawn at random, or replayed from a trace. Every policy gets the same."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from thermoledger.control.placement.affinity import CHECKPOINT_TOKENS
from thermoledger.control.placement.placer import Request
from thermoledger.sim.engine import BLOCK_TOKENS, Job
from thermoledger.sim.scenarios import Scenario, Shape

# A router sees bytes, not tokens, so its estimate of a prompt is off by about this much.
ESTIMATE_SIGMA = 0.15
_BATCH = 4096
_TURNS = 4096  # of a lull and a burst: more than the longest run has


@dataclass(frozen=True, slots=True)
class TracedRequest:
    time_s: float
    prompt_tokens: int
    output_tokens: int
    blocks: tuple[int, ...] = ()


Trace = Sequence[TracedRequest]  # in time order, over more than an instant
_Arrival = tuple[float, int, int, Sequence[int]]


def requests_per_s(scenario: Scenario, load: float, trace: Trace | None) -> float:
    prompt_tokens, output_tokens = scenario.shape.prompt_tokens[0], scenario.shape.output_tokens[0]
    if trace:
        prompt_tokens = sum(each.prompt_tokens for each in trace) / len(trace)
        output_tokens = sum(each.output_tokens for each in trace) / len(trace)
    return load * sum(
        gpu.hardware.saturation_per_s(prompt_tokens, output_tokens) for gpu, *_ in scenario.backends
    )


def traffic(
    rate_per_s: float, seed: int, high_share: float, source: Trace | Shape
) -> Iterator[tuple[float, Job, Request]]:
    """Without end: when each arrives, what it really is, and what a router can tell of it."""
    if isinstance(source, Shape):
        arrivals = _drawn(source, rate_per_s, seed)
    else:
        arrivals = _replayed(source, rate_per_s, seed)
    random = np.random.default_rng([seed, 2])
    numbers = count()
    while True:
        errors = _lognormal(random, 1.0, ESTIMATE_SIGMA).tolist()
        highs = (random.random(_BATCH) < high_share).tolist()
        for error, high, arrival in zip(errors, highs, arrivals, strict=False):
            time_s, prompt_tokens, output_tokens, blocks = arrival
            prefixes = _prefixes(blocks, prompt_tokens) if blocks else ()
            yield (
                time_s,
                Job(next(numbers), prompt_tokens, output_tokens, blocks),
                Request(
                    int(prompt_tokens * error), "high" if high else "normal", prefixes, streams=True
                ),
            )


def _lognormal(random: np.random.Generator, mean: float, sigma: float) -> np.ndarray:
    return random.lognormal(math.log(mean) - sigma**2 / 2, sigma, _BATCH)


def _drawn(shape: Shape, rate_per_s: float, seed: int) -> Iterator[_Arrival]:
    random = np.random.default_rng([seed, 1])
    last_s = 0.0
    steady_s, real_s = _bursts(shape, seed)
    while True:
        times_s = last_s + np.cumsum(random.exponential(1 / rate_per_s, _BATCH))
        prompts = np.ceil(_lognormal(random, *shape.prompt_tokens)).astype(int)
        outputs = np.ceil(_lognormal(random, *shape.output_tokens)).astype(int)
        last_s = float(times_s[-1])
        if shape.burst_factor != 1:
            times_s = np.interp(times_s, steady_s, real_s, right=math.inf)
        yield from zip(
            times_s.tolist(), prompts.tolist(), outputs.tolist(), [()] * _BATCH, strict=True
        )


def _bursts(shape: Shape, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """At each turn between lull and burst: the time of a steady stream, and the real time."""
    means_s = np.array([shape.lull_s, shape.burst_s])
    lull_factor = (means_s.sum() - shape.burst_factor * shape.burst_s) / shape.lull_s
    spans_s = means_s * np.random.default_rng([seed, 4]).exponential(size=(_TURNS, 2))
    steady_s = spans_s * (lull_factor, shape.burst_factor)
    return np.append(0, steady_s.cumsum()), np.append(0, spans_s.cumsum())


def _replayed(trace: Trace, rate_per_s: float, seed: int) -> Iterator[_Arrival]:
    """The trace in a loop, from a seeded place, played at the speed that gives this mean rate."""
    lap_s = (trace[-1].time_s - trace[0].time_s) * len(trace) / (len(trace) - 1)
    stretch = len(trace) / rate_per_s / lap_s
    first = int(np.random.default_rng([seed, 1]).integers(len(trace)))
    for position in count(first):
        lap, index = divmod(position, len(trace))
        each = trace[index]
        time_s = (each.time_s - trace[first].time_s + lap * lap_s) * stretch
        # A later lap is new conversations, which no cache may hold yet.
        blocks = [hash((lap, block)) for block in each.blocks]
        yield time_s, each.prompt_tokens, each.output_tokens, blocks


def _prefixes(blocks: Sequence[int], prompt_tokens: int) -> tuple[int, ...]:
    """What `affinity.prefix_hashes` would tell of a prompt made of these blocks."""
    known_tokens = min(prompt_tokens, len(blocks) * BLOCK_TOKENS)
    return tuple(
        blocks[(tokens - 1) // BLOCK_TOKENS] + tokens
        for tokens in CHECKPOINT_TOKENS
        if tokens <= known_tokens
    )
