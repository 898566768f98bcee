"""A guard's side of a ceiling: it holds one within its owner's bounds, until the lease lapses."""

from dataclasses import dataclass

import msgspec

from thermoledger.control.ceilings.settings import MAX_LEASE_S, HoldSettings
from thermoledger.control.guard.demands import Demand
from thermoledger.control.guard.governor import Governor
from thermoledger.control.guard.ladder import Step
from thermoledger.model.events import code_and_reason

PATH = "/api/v1/ceilings"
REPORTED_CHANGE_K = 2.0


class Ceiling(msgspec.Struct, gc=False):
    id: str
    ceiling_c: float
    reason: str = ""


class Ceilings(msgspec.Struct):
    """The answer of `GET /api/v1/ceilings`. Each holds for `lease_s` from when it was asked for."""

    lease_s: float
    ceilings: list[Ceiling]


@dataclass(slots=True)
class _Lease:
    ceiling_c: float
    until_s: float
    reported_c: float
    governor: Governor | None = None


class Leases:
    """Its governors are apart from the guard's own, so a lease can only ever add a cap."""

    def __init__(self, settings: HoldSettings) -> None:
        self._settings = settings
        self._leases: dict[str, _Lease] = {}

    def renew(self, answer: Ceilings, asked_s: float) -> list[Step]:
        steps, until_s = [], asked_s + min(answer.lease_s, MAX_LEASE_S)
        for offered in answer.ceilings:
            ceiling_c = max(offered.ceiling_c, self._settings.lowest_c)
            lease = self._leases.get(offered.id)
            if lease is None or abs(ceiling_c - lease.reported_c) >= REPORTED_CHANGE_K:
                lease = self._leases.setdefault(offered.id, _Lease(ceiling_c, until_s, ceiling_c))
                lease.reported_c = ceiling_c
                why = f"{offered.reason[:300]}."
                text = f"The ledger's ceiling for {offered.id} is {ceiling_c:g} °C: {why}"
                steps.append(self._step("ceiling_leased", text, offered.id, ceiling_c))
            lease.ceiling_c, lease.until_s = ceiling_c, until_s
        return steps

    def expire(self, now_s: float) -> list[Step]:
        steps = []
        for device_id, lease in list(self._leases.items()):
            if now_s >= lease.until_s:
                del self._leases[device_id]
                text = f"The ledger's ceiling for {device_id} has lapsed; the guard's own apply."
                steps.append(self._step("ceiling_lapsed", text, device_id, lease.ceiling_c))
        return steps

    def observe(
        self, device_id: str, now_s: float, reading_c: float, clock_mhz: float | None, top_mhz: int
    ) -> None:
        """`top_mhz` is the GPU's highest clock. Without readings, a cap stays as it is."""
        lease, lowest_mhz = self._leases.get(device_id), self._settings.min_clock_mhz
        if lease and lowest_mhz and not self._settings.dry_run:
            if lease.governor is None:
                lease.governor = Governor(
                    lease.ceiling_c, lowest_mhz=lowest_mhz, highest_mhz=top_mhz
                )
            lease.governor.set_ceiling(lease.ceiling_c)
            lease.governor.observe(now_s, reading_c, clock_mhz)

    def demands(self) -> dict[str, Demand]:
        return {
            device_id: Demand(cap_mhz, f"the ledger's ceiling is {lease.ceiling_c:g} °C", True)
            for device_id, lease in self._leases.items()
            if lease.governor and (cap_mhz := lease.governor.cap_mhz)
        }

    def _step(self, code: str, text: str, device_id: str, ceiling_c: float) -> Step:
        code, text = code_and_reason(code, text, dry_run=self._settings.dry_run)
        return Step(code, text, None, (device_id,), {"ceiling_c": ceiling_c}, device_id)
