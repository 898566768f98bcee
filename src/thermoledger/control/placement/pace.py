"""How a pool is doing as a whole: what a request costs it, and how much room it has to steer."""

from dataclasses import dataclass

from thermoledger.control.placement.load import LEARNING_RATE

# Steering stops where it would slow the cooler backends by about this share.
SLOWDOWN = 0.03
# An engine takes twice as long per token with about this many requests as with one.
HALF_PACE_BATCH = 16.0
FIRST_GUESS_REQUEST_S = 10.0
SHORTEST_REQUEST_S = 1e-3


@dataclass(slots=True)
class Pace:
    """Running means over the last requests."""

    heat_weight: float = 1.0
    request_s: float = FIRST_GUESS_REQUEST_S
    batch: float = 1.0  # of the backends that were chosen, with the request itself
    busy: float = 0.0  # the share of backends on which a prompt would have waited
    usual_busy: float = 0.0  # the same over ten times as many requests
    moved: float = 0.0  # the share of the load that the prices of heat would move
    fade: float = 1.0  # how much of those prices applies now; a burst brings it near 0

    def finished(self, took_s: float) -> None:
        self.request_s += LEARNING_RATE * (took_s + SHORTEST_REQUEST_S - self.request_s)

    def placed(self, batch: int, busy: float) -> None:
        self.batch += LEARNING_RATE * (batch - self.batch)
        self.busy += LEARNING_RATE * (busy - self.busy)
        self.usual_busy += LEARNING_RATE / 10 * (busy - self.usual_busy)
        movable = self.movable(self.busy)
        self.fade = movable / self.moved if movable < self.moved else 1.0

    def movable(self, busy: float) -> float:
        """The share of the load that there is room to move.

        At a utilisation u, a share more load slows a backend by u / (1 - u) times that share. The
        time spent on prompts gives one estimate of that ratio, and the batch gives another.
        """
        by_batch = self.batch / HALF_PACE_BATCH
        by_prompts = busy / (1.000001 - busy)
        return self.heat_weight * SLOWDOWN / (by_batch if by_batch > by_prompts else by_prompts)
