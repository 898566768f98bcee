"""The last thing that was done about each device."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from thermoledger.control.figures import DeviceFigures
from thermoledger.model.events import Event
from thermoledger.model.words import device_label
from thermoledger.pages.actions.action import Action
from thermoledger.pages.actions.listing import actions_of
from thermoledger.pages.actions.reading import FRESH_TRAFFIC_S, MAX_EVENTS
from thermoledger.pages.actions.traffic import SHARE, TRAFFIC, share_of
from thermoledger.store import events
from thermoledger.store.blocks import DAY_S
from thermoledger.store.database import Database

RECENT_S = 7 * DAY_S
KINDS = ("guard", "heat_wait", "cooldown", "maintenance", "cluster")
_EVENTS_PER_DEVICE = 50


def latest_actions(
    database: Database, devices: Sequence[DeviceFigures], now_s: float
) -> dict[str, dict[str, Any]]:
    """For each device, the last thing done about it and its present share of the traffic."""
    since_s, found = now_s - RECENT_S, {}
    with database.reading() as connection:
        told = events.find(connection, since_s=since_s, kinds=KINDS, limit=MAX_EVENTS)
        routed = events.find(
            connection, since_s=now_s - FRESH_TRAFFIC_S, kinds=[TRAFFIC], limit=MAX_EVENTS
        )
        actions = _notable(told, now_s)
        shares = [event for event in routed if event.code == SHARE and SHARE in event.numbers]
        backend_count = len({event.subject for event in shares})
        for figures in devices:
            key, host = figures.device.id, figures.device.host
            own = [action for action in actions if action.concerns(key, host)]
            if not own and len(told) == MAX_EVENTS:
                older = events.find(
                    connection,
                    since_s=since_s,
                    kinds=KINDS,
                    device_id=key,
                    host=host,
                    limit=_EVENTS_PER_DEVICE,
                )
                own = _notable(older, now_s)
            got = [share_of(event) for event in shares if key in event.device_ids]
            share = sum(got) / len(got) if got else None
            last = max(own, key=lambda action: action.end_s or math.inf, default=None)
            label = device_label(figures.device)
            found[key] = {
                "done": last and replace(last, reason=last.reason.replace(key, label)),
                "traffic": None if share is None else {"share": share, "even": 1 / backend_count},
            }
    return found


def _notable(told: Sequence[Event], now_s: float) -> list[Action]:
    return [action for action in actions_of(told, now_s) if not action.is_routine]
