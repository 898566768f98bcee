"""Taking out a backend that fails while its peers succeed, and trying it again later.

A backend that fails at once is the least loaded of all, so it would draw most of the requests.
A bad answer may be the client's own fault, though. So it counts against the backend only if a peer
then answers the same request well, or if no client could have caused it.
"""

import math
from dataclasses import dataclass

# These say that the backend did not start on the request, and that a peer may think otherwise.
REFUSALS = frozenset({401, 403, 404, 405, 429})
LEARNING_RATE = 0.25
SUSPECT_FROM = 0.3  # two bad answers in a row, or in three
STRIKES = 3.0
FORGIVEN_PER_SUCCESS = 0.25
FIRST_PAUSE_S, LONGEST_PAUSE_S = 2.0, 60.0


@dataclass(slots=True)
class Record:
    """How one backend's requests have been ending."""

    bad_share: float = 0.0  # a running mean, whoever was at fault
    ejected: bool = False
    _strikes: float = 0.0
    _pause_s: float = FIRST_PAUSE_S
    _until_s: float = -math.inf

    @property
    def is_suspect(self) -> bool:
        return self.bad_share > SUSPECT_FROM

    @property
    def is_out_of_strikes(self) -> bool:
        return self._strikes >= STRIKES and not self.ejected

    def wants_second_opinion(self, status: int) -> bool:
        """Whether a bad answer should be withheld, and the request sent to a peer."""
        return status in REFUSALS or self.is_suspect

    def answered(self, *, well: bool) -> None:
        self.bad_share += LEARNING_RATE * ((not well) - self.bad_share)
        if well and self._strikes:
            self._strikes = max(0.0, self._strikes - FORGIVEN_PER_SUCCESS)
            if not self._strikes:
                self._pause_s = FIRST_PAUSE_S

    def strike(self) -> None:
        self._strikes = min(self._strikes + 1, STRIKES)

    def eject(self, now_s: float) -> None:
        """Each pause is twice the last, until it has answered well for a while."""
        self.ejected, self._until_s = True, now_s + self._pause_s
        self._pause_s = min(2 * self._pause_s, LONGEST_PAUSE_S)

    def watch(self, now_s: float) -> None:
        """After its pause it is on trial: one more failure ejects it again."""
        if self.ejected and now_s >= self._until_s:
            self.ejected, self._strikes = False, STRIKES - 1
