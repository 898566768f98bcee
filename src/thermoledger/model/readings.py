"""One look at one device."""

from dataclasses import dataclass

from thermoledger.model.devices import Device
from thermoledger.model.workloads import Workload


@dataclass(slots=True)
class Reading:
    """Valid, finite values by channel. What is unknown is left out, never zero."""

    device: Device
    time_s: float  # Unix time
    values: dict[str, float]
    # Set where the source is known to renew its values more slowly than it is polled.
    resolution_s: float | None = None
    workloads: tuple[Workload, ...] = ()  # what the exporter says that it is running
