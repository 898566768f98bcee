"""Typed figures made by hand, for tests of what reads them."""

from thermoledger.control.figures import DeviceFigures, Present
from thermoledger.diagnosis.findings import Finding
from thermoledger.diagnosis.fleet import DeviceDiagnosis
from thermoledger.history.figures import PeriodFigures
from thermoledger.model.topology import Position


def finding(kind, cause="device"):
    return Finding(
        kind=kind, cause=cause, reason=f"{kind}!", next_step="Look.", confidence="high", evidence={}
    )


def figures_of(device, now=None, findings=(), seen_s=0.0, **period):
    """An assessed device that was read a second ago."""
    present = Present(last_seen_s=seen_s, age_s=1.0, now=now or {}, figures_at_s=seen_s)
    diagnosis = DeviceDiagnosis(position=Position(), findings=list(findings))
    return DeviceFigures(device, PeriodFigures(**period), present, None, diagnosis, True)
