"""A guard's readings, from this host or another."""

import time
from dataclasses import dataclass, replace

from thermoledger.model import channels
from thermoledger.model.readings import Reading
from thermoledger.net.guard_status import (
    MAX_ANSWER_BYTES,
    GuardStatus,
    NotAGuardStatus,
    read_status,
    status_url,
)
from thermoledger.net.http import HttpError, request
from thermoledger.net.listen import READ_TOKEN_VARIABLE, any_token
from thermoledger.net.urls import redact
from thermoledger.sources.base import SourceError
from thermoledger.sources.remote import Remote, source_error
from thermoledger.sources.settings import SourcesSettings
from thermoledger.sources.validation import valid_values


@dataclass(frozen=True, slots=True)
class Heard:
    """A guard's last good answer, and why there has been none since."""

    status: GuardStatus | None = None
    time_s: float = 0.0
    trouble: str | None = None


class GuardSource:
    local = False

    def __init__(self, url: str, settings: SourcesSettings | None = None) -> None:
        self.name = f"guard:{redact(url)}"
        self.problems: list[SourceError] = []
        self.heard = Heard()
        self._remote = Remote(status_url(url), settings or SourcesSettings())

    def read(self, now_s: float) -> list[Reading]:
        status = self.status()
        blind = SourceError("lost", f"{self.name} is blind: {status.reason.rstrip('.')}")
        state = {channels.GUARD_CRITICAL: float(status.state == "critical")} if status.armed else {}
        readings = [
            Reading(
                each.device,
                now_s - each.age_s,
                values | state,
                max(each.resolution_s or 0, status.interval_s),
            )
            for each in status.readings
            if (values := valid_values(each.values))
        ]
        if not readings:
            raise blind
        self.problems = [blind] if status.state == "blind" else []
        return readings

    def status(self, query: str = "") -> GuardStatus:
        """Returns a fresh answer, or raises SourceError."""
        try:
            status = self._ask(query)
        except SourceError as error:
            self.heard = replace(self.heard, trouble=error.reason)
            raise
        self.heard = Heard(status, time.time())
        return status

    def _ask(self, query: str) -> GuardStatus:
        access = self._remote.access()
        if not (access.token or access.username):
            access = replace(access, token=any_token())
        try:
            status = read_status(
                request(
                    self._remote.url + query,
                    access=access,
                    timeout_s=self._remote.timeout_s,
                    max_bytes=MAX_ANSWER_BYTES,
                )
            )
        except HttpError as error:
            if error.status == 401:
                fix = f"Set {READ_TOKEN_VARIABLE} to the guard's token"
                raise SourceError("forbidden", str(error), fix) from None
            raise source_error(error) from None
        except NotAGuardStatus as error:
            raise SourceError("failed", f"{self.name} is not a guard: {error}") from None
        if status.fresh_for_s < 0:
            raise SourceError("hung", f"{self.name} last polled {status.age_s:.0f} s ago")
        return status

    def close(self) -> None:
        """Nothing is held open."""


def open_spec(url: str, settings: SourcesSettings) -> list[GuardSource]:
    return [GuardSource(url, settings)]
