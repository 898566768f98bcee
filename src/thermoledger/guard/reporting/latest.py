"""The latest reading of each device, as the black box and the status show it."""

from collections.abc import Sequence

from thermoledger.control.guard.sensors import Sample
from thermoledger.model.readings import Reading
from thermoledger.sources.files.black_box import CLOCK_CAP_MHZ
from thermoledger.sources.polling.shared_board import SharedBoard


class LatestReadings:
    def __init__(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self._shared_board = SharedBoard()
        self.samples: dict[str, Sample] = {}

    def update(
        self, now_s: float, samples: Sequence[Sample], caps_mhz: dict[str, int]
    ) -> list[Reading]:
        """Returns this poll's readings, one for each device."""
        merged = _one_per_device(samples, caps_mhz)
        readings = [sample.reading for sample in merged.values()]
        self._shared_board.apply(sorted(readings, key=lambda each: each.device.kind != "host"))
        self.samples = {
            device_id: sample
            for device_id, sample in (self.samples | merged).items()
            if now_s - sample.seen_s < max(sample.patience_s, 1.5 * self._interval_s)
        }
        return readings


def _one_per_device(samples: Sequence[Sample], caps_mhz: dict[str, int]) -> dict[str, Sample]:
    """Copies, with the guard's own cap among each GPU's values."""
    merged: dict[str, Sample] = {}
    for sample in samples:
        reading = sample.reading
        values = dict(reading.values)
        if cap_mhz := caps_mhz.get(reading.device.id):
            values[CLOCK_CAP_MHZ] = cap_mhz
        if other := merged.get(reading.device.id):
            for channel, value in other.reading.values.items():
                values[channel] = max(value, values.get(channel, value))
        copy = Reading(reading.device, reading.time_s, values, reading.resolution_s)
        merged[reading.device.id] = Sample(copy, sample.seen_s, sample.patience_s)
    return merged
