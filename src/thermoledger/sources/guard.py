"""A guard's readings, from this host or another."""

from typing import Literal

import msgspec

from thermoledger.model.devices import Device, Limits
from thermoledger.model.readings import Reading
from thermoledger.net.http import Access, HttpError, request
from thermoledger.net.listen import READ_TOKEN_VARIABLE, read_token, write_token
from thermoledger.net.urls import redact
from thermoledger.sources.base import SourceError
from thermoledger.sources.remote import Remote, source_error
from thermoledger.sources.settings import SourcesSettings
from thermoledger.sources.validation import valid_values

PATH = "/api/v1/guard"
STALE_INTERVALS = 3
MAX_ANSWER_BYTES = 1 << 20


class _Reading(msgspec.Struct):
    id: str
    values: dict[str, float | None]
    kind: Literal["gpu", "host"] = "gpu"
    host: str | None = None
    index: int | None = None
    name: str | None = None
    identity: Literal["hardware", "position"] = "hardware"
    limits: Limits = Limits()
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    age_s: float = 0.0
    resolution_s: float | None = None

    def device(self) -> Device:
        labels = tuple(self.labels.items())
        return Device(
            self.id, self.kind, self.host, self.index, self.name, self.identity, self.limits, labels
        )


class _Answer(msgspec.Struct):
    state: str
    age_s: float
    interval_s: float
    readings: list[_Reading]
    reason: str = ""


class GuardSource:
    local = False

    def __init__(self, url: str, settings: SourcesSettings | None = None) -> None:
        self.name = f"guard:{redact(url)}"
        self.problems: list[SourceError] = []
        url = url.rstrip("/").removesuffix(PATH) + PATH
        self._remote = Remote(url, settings or SourcesSettings())

    def read(self, now_s: float) -> list[Reading]:
        answer = self._fetch()
        if answer.age_s > STALE_INTERVALS * answer.interval_s:
            raise SourceError("hung", f"{self.name} last polled {answer.age_s:.0f} s ago")
        blind = SourceError("lost", f"{self.name} is blind: {answer.reason.rstrip('.')}")
        # Ages, not times, cross the network, so the two hosts' clocks need not agree.
        readings = [
            Reading(
                each.device(),
                now_s - max(each.age_s, 0),
                values,
                max(each.resolution_s or 0, answer.interval_s),
            )
            for each in answer.readings
            if (values := valid_values(each.values))
        ]
        if not readings:
            raise blind
        self.problems = [blind] if answer.state == "blind" else []
        return readings

    def close(self) -> None:
        """Nothing is held open."""

    def _fetch(self) -> _Answer:
        access = self._remote.access()
        if not (access.token or access.username):
            token = read_token() or write_token()
            access = Access(token, None, None, access.ca_file, access.verify, access.headers)
        try:
            content = request(
                self._remote.url,
                access=access,
                timeout_s=self._remote.timeout_s,
                max_bytes=MAX_ANSWER_BYTES,
            )
            return msgspec.json.decode(content, type=_Answer)
        except HttpError as error:
            if error.status == 401:
                fix = f"Set {READ_TOKEN_VARIABLE} to the guard's token"
                raise SourceError("forbidden", str(error), fix) from None
            raise source_error(error) from None
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise SourceError("failed", f"{self.name} is not a guard: {error}") from None
