"""One exporter, scraped."""

import zlib
from urllib.parse import urlsplit

from thermoledger.model.readings import Reading
from thermoledger.net.urls import checked_url, redact
from thermoledger.sources.base import SourceError
from thermoledger.sources.exporters.identity import Identifier
from thermoledger.sources.exporters.parser import ScrapeParser
from thermoledger.sources.exporters.renewal import RenewalWatch
from thermoledger.sources.polling.roster import Roster
from thermoledger.sources.remote import Remote
from thermoledger.sources.settings import SourcesSettings

MAX_CLOCK_LEAD_S = 60.0
MAX_SAMPLE_AGE_S = 600.0


class ScrapeSource:
    """Either call `read`, or await `remote.fetch` and pass the text to `accept`."""

    local = False

    def __init__(
        self,
        url: str,
        settings: SourcesSettings,
        *,
        host: str | None = None,
        labels: tuple[tuple[str, str], ...] = (),
    ) -> None:
        # A query may hold a secret, but may also be all that tells two targets apart.
        query = checked_url(url).query
        mark = f"?{zlib.crc32(query.encode()):08x}" if query else ""
        self.name = f"scrape:{redact(url)}{mark}"
        self.problems: list[SourceError] = []
        if not urlsplit(url).path:
            url = urlsplit(url)._replace(path="/metrics").geturl()
        self.remote = remote = Remote(url, settings)
        forced_host = host or remote.configured_host
        self._parser = ScrapeParser(
            identifier=Identifier(settings.labels, remote.address_host, forced_host, labels)
        )
        self._renewal = RenewalWatch()
        self._roster = Roster()
        self._stamps_s: dict[str, float] = {}
        self._repeated = False

    def read(self, now_s: float) -> list[Reading]:
        return self.accept(self.remote.get().decode("utf-8-sig", errors="replace"), now_s)

    def accept(self, text: str, now_s: float) -> list[Reading]:
        readings = self._parser.parse(text, now_s)
        self.problems = self._roster.missing(readings, now_s)
        if not readings:
            raise self.problems[0] if self.problems else self._no_temperature()
        if skipped := self._parser.skipped_lines:
            reason = f"{len(skipped)} malformed line(s) skipped, the first at line {skipped[0]}"
            self.problems.append(SourceError("failed", reason))
        self._renewal.see(readings, now_s)
        if self._renewal.frozen_for_s:
            raise SourceError(
                "hung",
                f"{self.remote.shown_url} has repeated the same values, energy included, "
                f"for {self._renewal.frozen_for_s:.0f} s",
                "Restart the exporter",
            )
        for reading in readings:
            reading.resolution_s = self._renewal.resolution_s
        if readings[0].time_s == now_s == readings[-1].time_s:
            return readings
        return self._new_samples(readings, now_s)

    def close(self) -> None:
        """Nothing is held open."""

    def _new_samples(self, readings: list[Reading], now_s: float) -> list[Reading]:
        """Samples that carry their own time are passed on once, if that time can be believed."""
        lead_s = readings[-1].time_s - now_s
        if not -MAX_SAMPLE_AGE_S <= lead_s <= MAX_CLOCK_LEAD_S:
            raise SourceError(
                "failed",
                f"{self.remote.shown_url} dates its newest sample {abs(lead_s):.0f} s in the "
                + ("future" if lead_s > 0 else "past"),
                "Check both machines' clocks, and that the exporter still collects",
            )
        previous_s = self._stamps_s
        self._stamps_s = {reading.device.id: reading.time_s for reading in readings}
        new = [found for found in readings if found.time_s > previous_s.get(found.device.id, 0)]
        for reading in new:
            # After a scrape with nothing new, the step between dates is the exporter's own.
            step_s = reading.time_s - previous_s.get(reading.device.id, reading.time_s)
            if step_s and self._repeated:
                reading.resolution_s = round(step_s, 1)
        self._repeated = not new
        return new

    def _no_temperature(self) -> SourceError:
        return SourceError(
            "absent",
            f"{self.remote.shown_url} answers, but with no usable temperature",
            "dcgm-exporter needs DCGM_FI_DEV_GPU_TEMP among its counters, and node_exporter its "
            "hwmon or thermal_zone collector",
        )
