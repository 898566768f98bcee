"""All that is known of one device: the record that every decision and every view reads."""

from collections.abc import Mapping, Sequence

import msgspec

from thermoledger.control.guard.shutdown_cause import PowerOff
from thermoledger.control.incidents.incident import Incident
from thermoledger.control.review.review import Review
from thermoledger.diagnosis.findings import Finding
from thermoledger.diagnosis.fleet import DeviceDiagnosis
from thermoledger.diagnosis.links.fabric import Relation
from thermoledger.diagnosis.peers.positions import Gradient
from thermoledger.diagnosis.upkeep.maintenance import Due
from thermoledger.history.figures import PeriodFigures
from thermoledger.model.devices import Device
from thermoledger.model.topology import Position


class Present(msgspec.Struct, kw_only=True, gc=False):
    """How a device stands at one moment. With no arguments, one that was never read."""

    first_seen_s: float | None = None
    last_seen_s: float | None = None
    age_s: float | None = None
    now: dict[str, float] = {}  # the temperatures and gauges that still hold
    figures_at_s: float | None = None  # when the window's figures hold; None until they are known
    source_lost: bool = False  # its source is known to have failed since its last reading
    last: dict[str, float] = {}  # its last temperatures; needed only while `now` has none


class DeviceFigures(msgspec.Struct, gc=False):
    device: Device
    period: PeriodFigures  # the sliding window, or the whole of a log
    present: Present | None = None  # a log has none
    lifetime: PeriodFigures | None = None
    diagnosis: DeviceDiagnosis | None = None
    assessed: bool = False  # its history has been read and, for a GPU, diagnosed

    @property
    def now(self) -> Mapping[str, float]:
        """The values that hold now. There are none once its source is lost."""
        present = self.present
        return present.now if present and not present.source_lost else {}

    @property
    def findings(self) -> Sequence[Finding]:
        """The most pressing first."""
        return self.diagnosis.findings if self.diagnosis else ()

    @property
    def retired(self) -> bool:
        return bool(self.diagnosis and self.diagnosis.retired and not self.now)

    @property
    def position(self) -> Position:
        return self.diagnosis.position if self.diagnosis else Position()

    @property
    def shown_period(self) -> PeriodFigures:
        """The window, or all its history if the window is empty, as after importing an old log."""
        return self.period if self.period.sensors else self.lifetime or self.period


class FleetFigures(msgspec.Struct, kw_only=True):
    devices: list[DeviceFigures]  # GPUs and hosts, in any order
    at_s: float | None = None  # the end of the sliding window; a log has none
    window_s: float | None = None
    skipped_rows: int = 0
    gradients: list[Gradient] = []
    fabric: list[Relation] = []
    due: list[Due] = []
    power_offs: list[PowerOff] | None = None  # known only from a guard's black box
    incidents: list[Incident] = []  # ranked
    review: Review | None = None  # of a period that was asked for
