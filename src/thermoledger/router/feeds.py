"""What the ledger and the guards say of each device. What cannot be renewed becomes unknown."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar
from urllib.parse import urlencode

import msgspec

from thermoledger.control.placement.heat import DeviceHeat, Ranking
from thermoledger.control.placement.limit import worst_state
from thermoledger.control.placement.news import aged, heat_of_reading, with_news
from thermoledger.model.devices import Device
from thermoledger.model.names import Names
from thermoledger.net.fetch import Fetcher
from thermoledger.net.guard_status import PATH, NotAGuardStatus, read_status
from thermoledger.net.listen import any_token
from thermoledger.net.policy import HttpError
from thermoledger.router.settings import parse_endpoint

IDS_PER_REQUEST = 100
LEDGER_STALE_POLLS = 10
TIMEOUT_S = 3.0

log = logging.getLogger(__name__)
T = TypeVar("T")
_RANKING = msgspec.json.Decoder(Ranking)


class _Feed:
    def __init__(self, url: str) -> None:
        self._endpoint = parse_endpoint(url)
        self.name = self._endpoint.name
        self.received_s = self.valid_until_s = -float("inf")
        self._complaint: str | None = None

    def is_fresh(self, now_s: float) -> bool:
        return now_s <= self.valid_until_s

    async def _get(self, fetcher: Fetcher, path: str, read: Callable[[bytes], T]) -> T | None:
        token = any_token()
        authorization = self._endpoint.authorization or (token and f"Bearer {token}")
        headers = {"Authorization": authorization} if authorization else None
        try:
            return read(await fetcher.get(self.name + path, headers=headers, timeout_s=TIMEOUT_S))
        except HttpError as error:
            self._complain(error.cause)
        except (NotAGuardStatus, msgspec.DecodeError, UnicodeError, RecursionError) as error:
            self._complain(str(error))
        return None

    def _complain(self, cause: str) -> None:
        if self._complaint is None:
            log.warning("Routing goes on without %s: %a", self.name, cause)
        self._complaint = cause

    def _renew(self, valid_s: float) -> None:
        if self._complaint is not None:
            log.info("%s answers again", self.name)
        self._complaint = None
        self.received_s = time.monotonic()
        self.valid_until_s = self.received_s + valid_s


class LedgerFeed(_Feed):
    def __init__(self, url: str) -> None:
        super().__init__(url)
        self.devices: dict[str, DeviceHeat] = {}

    async def poll(self, fetcher: Fetcher, ids: Sequence[str], poll_s: float) -> None:
        devices: dict[str, DeviceHeat] = {}
        for start in range(0, len(ids), IDS_PER_REQUEST):
            query = urlencode({"id": ids[start : start + IDS_PER_REQUEST]}, doseq=True)
            answer = await self._get(fetcher, f"/api/v1/placement?{query}", _RANKING.decode)
            if answer is None:
                return
            devices |= {heat.id: heat for heat in answer.ranking}
        self.devices = devices
        self._renew(max(LEDGER_STALE_POLLS * poll_s, TIMEOUT_S))


class GuardFeed(_Feed):
    def __init__(self, url: str) -> None:
        super().__init__(url)
        self.states: dict[str, str] = {}  # by device, and only from an armed guard
        self.devices: dict[str, DeviceHeat] = {}
        self.known: list[Device] = []
        self.watched: set[str] = set()  # its devices' ids and its host, from its last answer
        self.hottest_c: float | None = None
        self.is_blind = False

    async def poll(self, fetcher: Fetcher, poll_s: float) -> None:
        answer = await self._get(fetcher, PATH, read_status)
        if answer is None:
            return
        if answer.fresh_for_s < 0:
            self.valid_until_s = -float("inf")
            self._complain("its answer is stale")
            return
        ids = [*answer.device_ids, *(reading.device.id for reading in answer.readings)]
        self.states = dict.fromkeys(ids, answer.state) if answer.armed else {}
        self.devices = {
            each.device.id: heat_of_reading(each.device, each.values, each.age_s)
            for each in answer.readings
        }
        self.known = [each.device for each in answer.readings] or self.known
        self.watched = {answer.host, *ids, *(device.id for device in self.known)}
        self.hottest_c, self.is_blind = answer.hottest_c, answer.state == "blind"
        self._renew(max(answer.fresh_for_s, poll_s + TIMEOUT_S))


def feed_names(ledger: LedgerFeed | None, guards: Iterable[GuardFeed]) -> Names:
    """From each feed's last answer, however old: a name keeps its meaning while a feed is away."""
    ranked = ledger.devices.values() if ledger else ()
    return Names(
        [
            *(device for guard in guards for device in guard.known),
            *(Device(each.id, host=each.host, index=each.index) for each in ranked if each.host),
        ]
    )


def guard_states(guards: Iterable[GuardFeed], now_s: float) -> dict[str, str]:
    states: dict[str, str] = {}
    for guard in guards:
        for device_id, state in guard.states.items() if guard.is_fresh(now_s) else ():
            other = states.get(device_id)
            states[device_id] = state if other is None else worst_state((state, other))
    return states


def merged_heat(
    ids: Iterable[str], ledger: LedgerFeed | None, guards: Iterable[GuardFeed], now_s: float
) -> list[DeviceHeat]:
    """The ledger's history of each device, with the newest temperature from anywhere."""
    merged = {device_id: DeviceHeat(id=device_id) for device_id in ids}
    if ledger and ledger.is_fresh(now_s):
        for device_id in merged.keys() & ledger.devices.keys():
            merged[device_id] = aged(ledger.devices[device_id], now_s - ledger.received_s)
    for guard in guards:
        for device_id, heat in guard.devices.items() if guard.is_fresh(now_s) else ():
            if device_id in merged:
                news = aged(heat, now_s - guard.received_s)
                merged[device_id] = with_news(merged[device_id], news)
    return list(merged.values())
