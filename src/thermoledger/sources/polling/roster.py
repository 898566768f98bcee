"""Remembers which GPUs a source has reported, since a lost one's series simply ends."""

from collections.abc import Iterable

from thermoledger.model.channels import LOST
from thermoledger.model.readings import Reading
from thermoledger.sources.base import SourceError

FORGET_AFTER_S = 86_400.0  # by then the ledger has long since raised its own finding


class Roster:
    def __init__(self) -> None:
        self._latest: dict[str, Reading] = {}

    def missing(
        self, readings: Iterable[Reading], now_s: float, *, fell_off_bus: bool = False
    ) -> list[SourceError]:
        """Notes who is present, and returns a problem for each GPU that no longer is."""
        present = {
            reading.device.id: reading
            for reading in readings
            if reading.device.kind == "gpu" and LOST not in reading.values
        }
        if self._latest.keys() <= present.keys():
            self._latest = present
            return []
        arrivals = [present[key].device for key in present.keys() - self._latest.keys()]
        refilled = {(device.host, device.index) for device in arrivals}
        gone = {
            key: last
            for key, last in self._latest.items()
            if key not in present
            and (last.device.host, last.device.index) not in refilled
            and now_s - last.time_s < FORGET_AFTER_S
        }
        self._latest = gone | present
        problems = []
        for key, last in gone.items():
            problem = SourceError(
                "lost",
                f"{key} on {last.device.host} no longer reports a temperature",
                "Look for driver errors in that machine's kernel log",
            )
            problem.fallen_off_bus = last.device if fell_off_bus else None
            problems.append(problem)
        return problems
