"""One BMC, polled. It only ever sends GET."""

import time
from dataclasses import replace
from urllib.parse import urlsplit

from thermoledger.model.devices import Device, gpu_device
from thermoledger.model.readings import Reading
from thermoledger.net import http
from thermoledger.net.urls import redact
from thermoledger.sources.base import SourceError
from thermoledger.sources.polling.roster import Roster
from thermoledger.sources.redfish.discovery import ROOT, documents_to_poll, identify_gpus
from thermoledger.sources.redfish.documents import Json, as_readings, next_page, objects, sensors_in
from thermoledger.sources.redfish.sensors import Sensor, classify
from thermoledger.sources.remote import Remote, source_error
from thermoledger.sources.settings import SourcesSettings

WALK_PER_READ_S = 10.0
# Sensors that were off with the machine at the last walk are found at the next.
WALK_AGAIN_S = 3600.0
MAX_WALKED_DOCUMENTS = 2000
MAX_DOCUMENT_BYTES = 4 << 20
MAX_PAGES = 32
STALE_AFTER_S = 60.0
# BMCs lock an account after a few failed logins, and with it everyone else who uses it.
LOGIN_RETRY_S = 300.0


class _OutOfTime(Exception):
    """This read's time is used up. Discovery continues at the next read."""


class RedfishSource:
    local = False

    def __init__(self, url: str, settings: SourcesSettings) -> None:
        self.name = f"redfish:{redact(url)}"
        self.problems: list[SourceError] = []
        self._settings = settings
        self._remote = Remote(url, settings)
        self._host = self._remote.configured_host or self._remote.address_host
        parts = urlsplit(url)
        self._base = f"{parts.scheme}://{parts.netloc}"
        is_root = parts.path.rstrip("/") in ("", "/redfish")
        self._start = ROOT if is_root else parts.path + (f"?{parts.query}" if parts.query else "")
        self._paths: list[str] = []
        self._discovered_s = 0.0
        self._gpus: dict[int, Device] = {}
        self._identified_slots: set[int] = set()
        self._walked: dict[str, Json] = {}
        self._walk_until_s = 0.0
        self._stale: dict[tuple[str, float | None], float] = {}  # since when, by name and date
        self._refusal: tuple[float, http.Access, SourceError] | None = None
        self._roster = Roster()

    def read(self, now_s: float) -> list[Reading]:
        """Returns no readings until the first discovery of a slow BMC has finished."""
        access = self._remote.access()
        if self._refusal and self._refusal[1] == access and now_s < self._refusal[0]:
            raise self._refusal[2].with_traceback(None)
        self.problems = []
        try:
            return self._read(now_s)
        except _OutOfTime:
            return []
        except http.HttpError as error:
            self._identified_slots = set()
            if error.status == 401:
                self._refusal = (now_s + LOGIN_RETRY_S, access, source_error(error))
            raise source_error(error) from None

    def close(self) -> None:
        """Basic authentication leaves no session open."""

    def _read(self, now_s: float) -> list[Reading]:
        began_s = time.monotonic()
        is_walking = self._discover(now_s)
        sensors = self._fresh(list(filter(self._is_wanted, self._poll())), now_s)
        time_s = now_s + round(time.monotonic() - began_s)
        slots = {place[0] for sensor in sensors if (place := classify(sensor))}
        self._identify({slot for slot in slots if slot is not None})
        if not is_walking:
            self._walked = {}
        readings = as_readings(sensors, time_s, self._host, self._gpu_at)
        self.problems += self._roster.missing(readings, now_s)
        if readings:
            return readings
        if self.problems:
            raise self.problems[0]
        self._paths = []
        reason = f"{self._remote.shown_url} lists no GPU, inlet, coolant or regulator temperature"
        raise SourceError("absent", reason, "Check the URL, and that the machine is powered on")

    def _discover(self, now_s: float) -> bool:
        """Whether a walk is still under way. Meanwhile, the documents already known are polled."""
        if self._paths and abs(now_s - self._discovered_s) < WALK_AGAIN_S:
            return False
        self._walk_until_s = time.monotonic() + WALK_PER_READ_S
        try:
            found = documents_to_poll(self._walk, self._start)
        except _OutOfTime:
            if self._paths:
                return True
            raise
        self._paths, self._discovered_s = list(dict.fromkeys(self._paths + found)), now_s
        return False

    def _poll(self) -> list[Sensor]:
        sensors, errors = [], []
        for path in self._paths:
            try:
                sensors += sensors_in(self._get(path))
            except http.HttpError as error:
                if error.kind not in ("status", "malformed") or error.status == 401:
                    raise
                errors.append(error)
        if any(error.status == 404 for error in errors):
            self._paths = []  # new firmware moves things
        if errors and not sensors:
            raise errors[0]
        self.problems += map(source_error, errors)
        return sensors

    def _is_wanted(self, sensor: Sensor) -> bool:
        place = classify(sensor)
        return place is not None and not self._settings.ignores(place[1])

    def _fresh(self, sensors: list[Sensor], now_s: float) -> list[Sensor]:
        """Drops sensors that the BMC marks as stale and whose timestamp has stopped moving."""
        self._stale = {
            (sensor.name, sensor.time_s): self._stale.get((sensor.name, sensor.time_s), now_s)
            for sensor in sensors
            if sensor.is_stale
        }
        old = {
            name for (name, _), since_s in self._stale.items() if now_s - since_s > STALE_AFTER_S
        }
        if old:
            reason = f"the BMC no longer renews {len(old)} sensor(s), such as {min(old)!r}"
            self.problems.append(SourceError("hung", reason))
        return [replace(sensor, time_s=None) for sensor in sensors if sensor.name not in old]

    def _identify(self, slots: set[int]) -> None:
        """A GPU that has been away may have been swapped, so its UUID is asked again."""
        if slots - self._identified_slots:
            self._walk_until_s = time.monotonic() + WALK_PER_READ_S
            self._gpus |= identify_gpus(self._walk, self._host)
        self._identified_slots = slots

    def _gpu_at(self, slot: int) -> Device:
        return self._gpus.get(slot) or gpu_device(host=self._host, index=slot)

    def _walk(self, path: str) -> Json:
        """Remembers answers, so that a walk which is cut short resumes where it stopped."""
        if path in self._walked:
            return self._walked[path]
        if len(self._walked) >= MAX_WALKED_DOCUMENTS:
            reason = f"{self._remote.shown_url} has more than {MAX_WALKED_DOCUMENTS} documents"
            raise SourceError("failed", reason, "Give the URL of one chassis")
        if time.monotonic() > self._walk_until_s:
            raise _OutOfTime
        try:
            document = self._get(path)
        except http.HttpError as error:
            is_optional = path != self._start and error.kind in ("status", "malformed")
            if not is_optional or error.status in (401, 429, 503):
                raise
            document = {}
        self._walked[path] = document
        return document

    def _get(self, path: str) -> Json:
        """A collection that comes in pages is returned whole."""
        page = document = self._get_page(path)
        asked = {path}
        while (rest := next_page(page)) and rest not in asked and len(asked) < MAX_PAGES:
            asked.add(rest)
            page = self._get_page(rest)
            document["Members"] = objects(document, "Members") + objects(page, "Members")
        return document

    def _get_page(self, path: str) -> Json:
        document = http.get_json(
            self._base + path,
            headers={"Accept": "application/json", "OData-Version": "4.0"},
            access=self._remote.access(),
            timeout_s=self._remote.timeout_s,
            max_bytes=MAX_DOCUMENT_BYTES,
        )
        return document if isinstance(document, dict) else {}


def open_spec(url: str, settings: SourcesSettings) -> list[RedfishSource]:
    return [RedfishSource(url, settings)]
