"""What the router counts for each backend. Every count only grows; readers take differences."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

MIN_TOKENS = 8
# The first events of a stream may come before the prefill, so the clock starts after them.
OPENING_EVENTS = 4
_OUTPUT_TOKENS = re.compile(rb'"(?:completion|output)_tokens": ?(\d{1,9})')


@dataclass(slots=True)
class TokenTimes:
    """Sums over replies, from which means by token follow."""

    requests: int = 0
    tokens: int = 0
    seconds: float = 0.0
    request_seconds: float = 0.0  # of every request that ran on the backend meanwhile
    prompt_byte_tokens: float = 0.0

    def add(self, tokens: int, seconds: float, request_seconds: float, prompt_bytes: int) -> None:
        self.requests += 1
        self.tokens += tokens
        self.seconds += seconds
        self.request_seconds += request_seconds
        self.prompt_byte_tokens += prompt_bytes * tokens


@dataclass(slots=True)
class Meters:
    decisions: dict[str, int] = field(default_factory=dict)  # by reason code
    outcomes: dict[str, int] = field(default_factory=dict)
    prompt_tokens: int = 0  # estimated
    shadow_choices: int = 0
    shadow_agreements: int = 0
    heat_wait_s: float = 0.0
    holding: bool = False
    # By model, and by whether the reply was streamed.
    token_times: dict[tuple[str, bool], TokenTimes] = field(
        default_factory=lambda: defaultdict(TokenTimes)
    )
    _request_seconds: float = 0.0
    _counted_until_s: float = 0.0

    def request_seconds(self, outstanding: int, now_s: float) -> float:
        """The integral of concurrency over time. Call it before each change of `outstanding`."""
        self._request_seconds += outstanding * (now_s - self._counted_until_s)
        self._counted_until_s = now_s
        return self._request_seconds


def output_tokens(end_of_body: bytes) -> int:
    """The count in a whole reply's `usage`, or 0."""
    start = end_of_body.rfind(b'"usage"')
    found = _OUTPUT_TOKENS.search(end_of_body, start) if start >= 0 else None
    return int(found[1]) if found else 0
