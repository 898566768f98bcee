"""Polls one source until its state is known, for `doctor`."""

import time
from dataclasses import dataclass, field

from thermoledger.model.readings import Reading
from thermoledger.sources.base import Source
from thermoledger.sources.exporters.renewal import moves_at_every_read
from thermoledger.sources.polling.poller import Poller
from thermoledger.sources.status import SourceStatus

POLL_INTERVAL_S = 1.0
# Starting NVML takes seconds on a large node without persistence mode.
LOCAL_DEADLINE_S = 10.0
MAX_WAIT_S = 120.0
COARSE_AFTER_S = 5.5
ENOUGH_RENEWALS = 2


@dataclass(frozen=True, slots=True)
class Checkup:
    status: SourceStatus
    readings: list[Reading]  # the latest of each device
    is_coarse: bool


@dataclass(slots=True)
class _RenewalCounter:
    latest: dict[str, Reading] = field(default_factory=dict)
    renewals: int = -1  # the first read is not a renewal
    renewed_s: float = 0.0
    unchanged_s: float = 0.0

    def see(self, _source: Source, readings: list[Reading]) -> None:
        latest = self.latest | {reading.device.id: reading for reading in readings}
        now_s = time.monotonic()
        if [one.values for one in latest.values()] != [one.values for one in self.latest.values()]:
            self.renewals, self.renewed_s = self.renewals + 1, now_s
        self.latest, self.unchanged_s = latest, now_s - self.renewed_s

    def knows_renewal(self) -> bool:
        can_tell = any(moves_at_every_read(reading.values) for reading in self.latest.values())
        return not can_tell or self.renewals >= ENOUGH_RENEWALS or self.is_coarse()

    def is_coarse(self) -> bool:
        stated_s = max((one.resolution_s or 0 for one in self.latest.values()), default=0)
        return max(stated_s, self.unchanged_s) > COARSE_AFTER_S


def check(source: Source) -> Checkup:
    """An exporter is watched for a few seconds more, to see how often its values change."""
    watch = _RenewalCounter()
    is_exporter = source.name.startswith("scrape:")
    deadline_s = LOCAL_DEADLINE_S if source.local else None
    give_up_s = time.monotonic() + MAX_WAIT_S
    with Poller(
        [source], watch.see, interval_s=POLL_INTERVAL_S, deadline_s=deadline_s, quiet=True
    ) as poller:
        while True:
            (status,) = poller.statuses()
            has_failed = status.state not in ("starting", "ok")
            is_known = watch.latest and (not is_exporter or watch.knows_renewal())
            if has_failed or is_known or time.monotonic() > give_up_s:
                readings = [] if has_failed else list(watch.latest.values())
                return Checkup(status, readings, bool(readings) and watch.is_coarse())
            time.sleep(0.02)
