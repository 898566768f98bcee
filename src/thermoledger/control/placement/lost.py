"""A GPU that was too hot and is now unknown stays closed: it may have fallen off the bus."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from thermoledger.control.placement.heat import DeviceHeat
from thermoledger.model import channels
from thermoledger.model.sensors import DEFAULT_LIMITS_C, LOST_HOT_WITHIN_K


class LostHot:
    def __init__(self) -> None:
        self.ids: set[str] = set()
        self._critical_c: dict[str, float | None] = {}  # its temperature when it was last critical
        self._near_limit: set[str] = set()

    def rest(
        self, devices: Sequence[DeviceHeat], states: Mapping[str, str], *, ledger_up: bool
    ) -> list[DeviceHeat]:
        """The same devices, with a share of 0 for each that is lost. It is then a last resort.

        `states` has each device that a fresh, armed guard watches.
        """
        known = {heat.id for heat in devices}
        self._critical_c = {key: c for key, c in self._critical_c.items() if key in known}
        # The loss of the ledger says nothing about any one GPU.
        self._near_limit &= known if ledger_up else set()
        self.ids = {
            heat.id
            for heat in devices
            if self._lost_by_guard(heat, states.get(heat.id)) | self._lost_by_ledger(heat)
        }
        return [replace(heat, share=0.0) if heat.id in self.ids else heat for heat in devices]

    def _lost_by_guard(self, heat: DeviceHeat, state: str | None) -> bool:
        now_c, then_c = heat.temperature_c, self._critical_c.get(heat.id)
        if state == "critical":
            self._critical_c[heat.id] = then_c if now_c is None else now_c
            return False  # the guard itself keeps it closed
        if now_c is not None:
            has_cooled = then_c is not None and now_c <= then_c - LOST_HOT_WITHIN_K
            if state in ("normal", "warning") or (has_cooled and not _is_near_limit(heat)):
                self._critical_c.pop(heat.id, None)
        return heat.id in self._critical_c

    def _lost_by_ledger(self, heat: DeviceHeat) -> bool:
        if heat.temperature_c is None:
            return heat.id in self._near_limit
        (self._near_limit.add if _is_near_limit(heat) else self._near_limit.discard)(heat.id)
        return False


def _is_near_limit(heat: DeviceHeat) -> bool:
    limit_c = heat.throttle_c or DEFAULT_LIMITS_C[channels.DIE]
    return heat.throttling or (heat.temperature_c or 0.0) >= limit_c - LOST_HOT_WITHIN_K
