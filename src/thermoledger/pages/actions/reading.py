"""A period's actions from the store. Each stream of events has its own limit, so that a chatty one
cannot hide a rare one."""

from dataclasses import dataclass
from typing import NamedTuple

from thermoledger.control.guard.ladder import STILL_CRITICAL
from thermoledger.model.events import Event
from thermoledger.pages.actions.action import Action
from thermoledger.pages.actions.caps import CEILING, FREQUENT_CODES
from thermoledger.pages.actions.listing import GUARD, actions_of
from thermoledger.pages.actions.traffic import SHARE, TRAFFIC
from thermoledger.store import events
from thermoledger.store.blocks import DAY_S
from thermoledger.store.database import Connection

MAX_EVENTS = 5000
MAX_SHARES = 30_000
# A router reports each minute.
FRESH_TRAFFIC_S = 180.0
_LONGEST_STATE_S = 30 * DAY_S


@dataclass(frozen=True, slots=True)
class _Stream:
    kind: str
    reach_s: float  # how long before the period something that lasts into it may have begun
    codes: tuple[str, ...] = ()
    other_than: tuple[str, ...] = ()
    limit: int = MAX_EVENTS
    listed_as: str | None = None


_FREQUENT = (*FREQUENT_CODES, STILL_CRITICAL)
_EPISODES = _Stream(GUARD, _LONGEST_STATE_S, other_than=_FREQUENT)
_STREAMS = (
    _EPISODES,
    _Stream(GUARD, _LONGEST_STATE_S, _FREQUENT, listed_as=CEILING),
    _Stream(TRAFFIC, _LONGEST_STATE_S, other_than=(SHARE,)),
    _Stream(TRAFFIC, FRESH_TRAFFIC_S, (SHARE,), limit=MAX_SHARES),
    _Stream("heat_wait", DAY_S),
    _Stream("cooldown", DAY_S),
    _Stream("cluster", 0.0),
    _Stream("incident", 0.0),
    _Stream("maintenance", 0.0),
)


class Period(NamedTuple):
    actions: list[Action]
    shares: list[Event]
    cut_kinds: set[str]  # those whose events are too many to reach back to its start


def read_period(
    connection: Connection,
    start_s: float,
    now_s: float,
    device_id: str | None,
    host: str | None,
    *,
    with_traffic: bool,
) -> Period:
    """Of one device, of one host, or with neither of the whole fleet."""

    def find(stream: _Stream, device_id: str | None, host: str | None) -> list[Event]:
        return events.find(
            connection,
            since_s=start_s - stream.reach_s,
            kinds=[stream.kind],
            codes=stream.codes,
            other_than=stream.other_than,
            device_id=device_id,
            host=host,
            limit=stream.limit,
        )

    told, cut_kinds = [], set()
    for stream in (each for each in _STREAMS if with_traffic or each.kind != TRAFFIC):
        found = find(stream, device_id, host)
        if len(found) == stream.limit and found[-1].time_s > start_s:
            cut_kinds.add(stream.listed_as or stream.kind)
        if stream is _EPISODES and device_id:
            # An episode is its host's, though some of its events name only the hottest GPU.
            hosts = {event.host for event in found if event.host}
            found = [event for event in found if not event.host]
            found += [event for each in hosts for event in find(stream, None, each)]
        told += found
    actions = [
        action
        for action in actions_of(told, now_s)
        if (action.end_s or now_s) >= start_s
        and (not device_id or action.concerns(device_id, host))
    ]
    return Period(actions, [event for event in told if event.code == SHARE], cut_kinds)
