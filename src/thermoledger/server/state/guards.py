"""What the guards last said of themselves: those that are sources, and those only watched."""

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import replace

from thermoledger.model.settings import SettingsFile
from thermoledger.net.guard_status import STALE_INTERVALS
from thermoledger.server.settings import ServeSettings
from thermoledger.sources.base import Source, SourceError
from thermoledger.sources.guard import GuardSource, Heard
from thermoledger.sources.settings import SourcesSettings

PERIOD_S = 1.0
# Guards are asked in turn, so those that hang hold up the others.
_SHORTEST_TRUST_S = 30.0


class Guards:
    def __init__(
        self, file: SettingsFile, settings: ServeSettings, sources: Sequence[Source]
    ) -> None:
        self._access = file.section("sources", SourcesSettings)
        self._trust_s = max(_SHORTEST_TRUST_S, STALE_INTERVALS * settings.interval_s)
        self._sampled = [source for source in sources if isinstance(source, GuardSource)]
        self._watched: list[GuardSource] = []
        for url in settings.guards:
            self.watch(url)

    def __bool__(self) -> bool:
        return bool(self._sampled or self._watched)

    @property
    def are_sources(self) -> bool:
        return bool(self._sampled)

    def watch(self, url: str) -> None:
        """Ask this guard for its state, without recording its readings."""
        self._watched.append(GuardSource(url, self._access))

    def ask(self) -> None:
        for guard in self._watched:
            with contextlib.suppress(SourceError):  # it keeps the reason
                guard.status()

    def of(self, host: str | None, device_ids: Collection[str], now_s: float) -> Heard:
        """A guard and an exporter may spell a host differently, so a shared GPU counts too."""
        own = [
            heard
            for heard in (guard.heard for guard in (*self._sampled, *self._watched))
            if (status := heard.status)
            and (status.host == host or any(key in device_ids for key in status.device_ids))
        ]
        latest = max(own, key=lambda heard: heard.time_s, default=Heard())
        if latest.status and not latest.trouble and now_s - latest.time_s > self._trust_s:
            return replace(latest, trouble="it has not been heard from lately")
        return latest

    def problems(self) -> list[str]:
        """A guard has its own levels, so it can be in trouble while every verdict is calm."""
        found = []
        for guard in (*self._sampled, *self._watched):
            heard = guard.heard
            status = heard.status
            whose = f"The guard of {status.host}" if status and status.host else "A guard"
            if heard.trouble and guard in self._watched:  # a source is reported as a source
                found.append(f"{whose} does not answer: {heard.trouble.rstrip('.')}.")
            elif status and not heard.trouble and status.state in ("critical", "blind"):
                found.append(f"{whose} is {status.state}. {status.reason}")
            elif status and not heard.trouble and status.owed:
                found.append(f"{whose} keeps failing to {', and to '.join(status.owed)}.")
        return found
