"""Which of a gateway's workers should have a mark: a taint, or removal from the gateway.

A removed worker leaves no trace in its gateway, so each mark has a `Hold` in the ledger's journal,
from before it is put until it is seen to be gone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import msgspec

from thermoledger.control.cluster.balancer_weights import Weight, lowered_weights
from thermoledger.control.cluster.cap import cap
from thermoledger.control.cluster.marks import OVERRULED_S
from thermoledger.model.backend_heat import BackendHeat

WARM, HOT, REMOVED = "warm", "hot", "removed"
# A gateway may accept a call and act on it later, so a call is repeated only after this long.
SETTLE_S = 10.0
# How long a worker that the settings no longer name may stay out of reach.
GIVE_UP_S = 3600.0

GatewayKind = Literal["dynamo", "smg", "vllm_router"]
Step = Literal["put", "confirm", "lift", "lifted", "overruled", "give_up"]
Action = Literal["put", "lifted", "withheld", "abandoned"]
# For a removal, and for a taint.
_WORDS: dict[Action, tuple[str, str]] = {
    "put": ("Removed {url} from {gateway}", "Tainted {gateway}'s worker {url} as {mark}"),
    "lifted": ("{url} is back in {gateway}", "Lifted the taint from {gateway}'s worker {url}"),
    "withheld": ("Left {url} in {gateway}", "Left {gateway}'s worker {url} untainted"),
    "abandoned": ("Gave up adding {url} to {gateway}", "Gave up on {gateway}'s worker {url}"),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Worker:
    url: str
    pool: str = ""  # the workers that can take one another's requests
    mark: str | None = None  # ours
    is_mark_assumed: bool = False  # from the journal, where the gateway does not show it
    is_held: bool = False  # it is in the journal, so a mark may be yet to take effect
    is_healthy: bool = True
    registration: str = ""  # JSON: what the gateway must be told to undo a mark
    obstacle: str | None = None  # why a mark could not be undone, and so is not put


class Hold(msgspec.Struct, frozen=True, kw_only=True):
    """All that undoing a mark takes. Stored as JSON, so fields may be added but not changed."""

    kind: GatewayKind
    gateway_url: str
    api_key_env: str | None = None
    worker_url: str
    pool: str
    registration: str
    mark: str
    reason: str
    device_ids: tuple[str, ...] = ()
    state: Literal["putting", "held", "lifting"] = "putting"
    since_s: float  # in this state
    tried_s: float


class Plan(NamedTuple):
    marks: dict[str, tuple[str, str]]  # each worker's mark, and why
    withheld: dict[str, tuple[str, str]]


@dataclass
class Planner:
    removes: bool  # it can only take a worker out, so mere warmth marks nothing
    max_share: float
    hold_s: float
    _calm_since_s: dict[str, float] = field(default_factory=dict)
    _overruled_until_s: dict[str, float] = field(default_factory=dict)

    def plan(
        self, workers: Sequence[Worker], heats: Mapping[str, BackendHeat], now_s: float
    ) -> Plan:
        """A worker with no entry in `heats` counts towards the floor, and loses any mark now."""
        plan, pools = Plan({}, {}), dict[str, list[Worker]]()
        for worker in workers:
            pools.setdefault(worker.pool, []).append(worker)
        calm_since_s, self._calm_since_s = self._calm_since_s, {}
        for pool in pools.values():
            causes = self._causes(pool, heats, now_s)
            for worker in pool:
                if worker.url in heats and _has_eased(worker.mark, causes.get(worker.url)):
                    since_s = self._calm_since_s[worker.url] = calm_since_s.get(worker.url, now_s)
                    if worker.mark and now_s - since_s < self.hold_s:
                        causes[worker.url] = worker.mark, heats[worker.url].reason
            self._fit(pool, causes, plan)
        return plan

    def overrule(self, url: str, now_s: float) -> None:
        """Somebody put this worker back, so it stays for an hour or until its cause has passed."""
        self._overruled_until_s[url] = now_s + OVERRULED_S

    def _causes(
        self, pool: Sequence[Worker], heats: Mapping[str, BackendHeat], now_s: float
    ) -> dict[str, tuple[str, str]]:
        """The most pressing first."""
        live = {w.url: heats[w.url] for w in pool if w.url in heats and (w.is_healthy or w.mark)}
        weights = lowered_weights(live, {worker.url for worker in pool if worker.mark}, 1.0)
        causes = {u: (mark, w.reason) for u, w in weights.items() if (mark := self._mark_for(w))}
        for worker in pool:
            if worker.url in causes and now_s < self._overruled_until_s.get(worker.url, now_s):
                del causes[worker.url]
            else:
                self._overruled_until_s.pop(worker.url, None)
        return causes

    def _mark_for(self, weight: Weight) -> str | None:
        if self.removes:
            return REMOVED if weight.needs_rest else None
        return HOT if weight.needs_rest else WARM

    def _fit(
        self, pool: Sequence[Worker], causes: Mapping[str, tuple[str, str]], plan: Plan
    ) -> None:
        """The floor: workers that are down use up the cap, and one always stays."""
        by_url = {worker.url: worker for worker in pool}
        down = sum(not (worker.is_healthy or worker.mark) for worker in pool)
        room = max(0, min(cap(self.max_share, len(pool)), len(pool) - 1) - down)
        placed = {worker.url for worker in pool if worker.mark or worker.is_held}
        chosen = 0
        for url, (mark, reason) in causes.items():
            worker = by_url[url]
            if worker.obstacle and not worker.mark:
                plan.withheld[url] = mark, f"{worker.obstacle}. {reason}"
            elif chosen >= room:
                plan.withheld[url] = mark, f"The floor leaves room for {room} worker(s). {reason}"
            else:
                chosen += 1
                # A new mark waits until the one whose place it takes has gone.
                if url in placed or len(placed) < room:
                    placed.add(url)
                    plan.marks[url] = mark, reason


def is_stranded(worker: Worker | None, hold: Hold) -> bool:
    """Whether a mark cannot be lifted for now. `worker` is None while it cannot be seen."""
    return worker is None or (hold.state == "lifting" and worker.mark is not None)


def next_step(
    worker: Worker | None, hold: Hold | None, wanted: str | None, stranded_s: float, now_s: float
) -> Step | None:
    """`stranded_s` is for how long it has been stranded while the settings do not name it."""
    if hold is None:
        if worker is None or (worker.mark is None and wanted is None):
            return None
        return "put" if wanted else "lift"  # a taint of ours can outlive a lost ledger
    is_due = not 0 <= now_s - hold.tried_s < SETTLE_S
    if stranded_s > GIVE_UP_S:
        return "give_up"
    if worker is None:
        return None
    if hold.state == "lifting":
        return "lifted" if worker.mark is None else "lift" if is_due else None
    return _step_of_mark(worker, hold, wanted, is_due)


def _step_of_mark(worker: Worker, hold: Hold, wanted: str | None, is_due: bool) -> Step | None:
    if hold.state == "putting" and worker.mark == hold.mark:
        return "confirm"
    if hold.state == "held" and hold.mark == REMOVED and worker.mark is None:
        return "overruled"
    if wanted is None:
        # A removal that was accepted may be yet to happen, so it is not forgotten at once.
        return "lift" if worker.mark or is_due else None
    # A worker that restarts loses its taints.
    is_in_doubt = worker.mark != wanted or worker.is_mark_assumed
    return "put" if wanted != hold.mark or (is_in_doubt and is_due) else None


def action_words(action: Action, gateway: str, url: str, mark: str) -> str:
    return _WORDS[action][mark != REMOVED].format(gateway=gateway, url=url, mark=mark)


def _has_eased(mark: str | None, cause: tuple[str, str] | None) -> bool:
    return mark is not None and (cause is None or (mark, cause[0]) == (HOT, WARM))
