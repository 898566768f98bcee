"""Fetches the ledger's ceilings on a thread of its own, and turns them into clock caps."""

import logging
import math
import queue
import threading
import time
from collections.abc import Sequence
from urllib.parse import urlencode

import msgspec

from thermoledger.control.ceilings.lease import PATH, Ceilings, Leases
from thermoledger.control.ceilings.settings import HoldSettings
from thermoledger.control.guard.demands import Demand
from thermoledger.control.guard.sensors import Sample
from thermoledger.guard.reporting.events import EventLog
from thermoledger.model import channels
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.sensors import main_sensor
from thermoledger.model.text import printable
from thermoledger.net.listen import any_token
from thermoledger.net.urls import without_login

RENEWALS_PER_LEASE = 4
PAUSES_S = 0.2, 15.0  # the shortest and the longest between two requests
FIRST_PAUSE_S = 2.0
MAX_ANSWER_BYTES = 1 << 20

log = logging.getLogger(__name__)


class CeilingFollower:
    def __init__(self, settings: HoldSettings, ledger_url: str, events: EventLog) -> None:
        self._url = without_login(ledger_url).rstrip("/") + PATH
        self._events = events
        self._leases = Leases(settings)
        self._answers: queue.SimpleQueue[tuple[Ceilings, float]] = queue.SimpleQueue()
        self._closed = threading.Event()
        self._top_mhz: dict[str, int] = {}
        threading.Thread(target=self._keep_asking, name="ceilings", daemon=True).start()

    def poll(self, now_s: float, samples: Sequence[Sample]) -> dict[str, Demand]:
        """The caps that the ceilings need now, by GPU. It never waits."""
        steps = []
        while not self._answers.empty():
            steps += self._leases.renew(*self._answers.get())
        for step in steps + self._leases.expire(now_s):
            self._events.emit(step)
        for sample in samples:
            device, values = sample.reading.device, sample.reading.values
            clock_mhz = values.get(channels.SM_CLOCK_MHZ)
            top_mhz = round(device.limits.max_clock_mhz or clock_mhz or 0)
            top_mhz = self._top_mhz[device.id] = max(top_mhz, self._top_mhz.get(device.id, 0))
            # The ledger's ceiling is for the main sensor alone, so a hot CPU slows no GPU.
            if top_mhz and (sensor := main_sensor(values)):
                self._leases.observe(device.id, now_s, values[sensor], clock_mhz, top_mhz)
        return self._leases.demands()

    def close(self) -> None:
        self._closed.set()
        for step in self._leases.expire(math.inf):
            self._events.emit(step)

    def _keep_asking(self) -> None:
        wait_s, pause_s, failing = PAUSES_S[0], FIRST_PAUSE_S, False
        while not self._closed.wait(wait_s):
            if ids := self._events.device_ids:
                try:
                    answer = self._ask(ids)
                except (
                    ThermoledgerError,
                    msgspec.DecodeError,
                    ValueError,
                    RecursionError,
                ) as error:
                    if not failing:
                        log.warning("No ceilings from the ledger: %s", printable(str(error)))
                    failing = True
                else:
                    failing = False
                    pause_s = min(
                        max(answer.lease_s / RENEWALS_PER_LEASE, PAUSES_S[0]), PAUSES_S[1]
                    )
            wait_s = pause_s

    def _ask(self, ids: Sequence[str]) -> Ceilings:
        from thermoledger.net.http import Access, request  # only a guard with a ledger needs them

        asked_s = time.monotonic()
        content = request(
            f"{self._url}?{urlencode({'id': ids}, doseq=True)}",
            access=Access(token=any_token()),
            max_bytes=MAX_ANSWER_BYTES,
        )
        answer = msgspec.json.decode(content, type=Ceilings)
        answer.ceilings = [each for each in answer.ceilings if each.id in ids]
        self._answers.put((answer, asked_s))
        return answer
