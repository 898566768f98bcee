"""From the names that people type to devices. Every command and route looks them up here."""

import difflib
from collections.abc import Iterable

from thermoledger.model.devices import Device
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.words import cut_short, device_label, slot_name

_NAMES_IN_MESSAGE = 5
_LONGEST_COMPARED = 80
_LEAST_LIKENESS = 0.5


class UnknownDeviceError(ThermoledgerError):
    pass


class Names:
    """Give the most recently seen devices first: a slot stands for the GPU that is in it now.

    A full name is an id, `HOST/gpuN`, `HOST:N` or a host's name. Where a person types, the start
    of an id, a host without its domain, `gpuN` and `N` will do too.
    """

    def __init__(self, devices: Iterable[Device]) -> None:
        self._by_id: dict[str, Device] = {}
        self._slots: dict[str, Device] = {}
        self._by_host: dict[str, list[Device]] = {}  # the host itself, and its present GPUs
        for device in devices:
            if device.id in self._by_id:
                continue
            self._by_id[device.id] = device
            if not device.host:
                continue
            if device.kind == "gpu" and device.index is not None:
                slot = slot_name(device.host, device.index)
                if self._slots.setdefault(slot, device) is not device:
                    continue
            self._by_host.setdefault(device.host, []).append(device)

    def exact_gpus(self, name: str) -> list[Device]:
        """The GPUs that a full name stands for, or none. For names that come from settings."""
        return self._gpus_of(self._exact(name))

    def devices(self, name: str) -> list[Device]:
        """One device, or all that a host's name stands for: its GPUs and its own sensors."""
        if found := self._exact(name):
            return sorted(found, key=_slot_order)
        matches = self._abbreviated(name)
        if len(matches) > 1:
            raise UnknownDeviceError(f"{name!r} fits {len(matches)} devices: {_listed(matches)}")
        if not matches:
            raise UnknownDeviceError(f"no device is called {name!r}; {self.hint(name)}")
        return sorted(next(iter(matches.values())), key=_slot_order)

    def gpus(self, name: str) -> list[Device]:
        """One GPU, or all those of a host."""
        if found := self._gpus_of(self.devices(name)):
            return found
        raise UnknownDeviceError(f"{name!r} is a host with no known GPU")

    def one_gpu(self, name: str) -> Device:
        """A host's name will do where it has a single GPU."""
        first, *others = found = self.gpus(name)
        if others:
            labels = _listed(map(device_label, found))
            raise UnknownDeviceError(f"{name!r} has {len(found)} GPUs; name one: {labels}")
        return first

    def one(self, name: str) -> Device:
        """A host's name stands for its own sensors, or else for its single GPU."""
        last = self.devices(name)[-1]
        return last if last.kind == "host" else self.one_gpu(name)

    def nearest(self, name: str) -> list[str]:
        """The full names that are most like an unknown one."""
        wanted = name[:_LONGEST_COMPARED].casefold()
        # Comparing is slow, so only the slots of the nearest hosts are looked at.
        hosts = _most_alike(wanted.partition("/")[0], self._by_host)
        known = [device_label(device) for host in hosts for device in self._by_host[host]]
        if wanted.startswith("gpu") or not hosts:
            known += self._by_id
        return _most_alike(wanted, [*hosts, *known])

    def _exact(self, name: str) -> list[Device]:
        host, _, index = name.rpartition(":")
        device = self._by_id.get(name) or self._slots.get(name)
        if device is None and name not in self._by_host:
            device = self._slots.get(f"{host}/gpu{index}")
        return [device] if device else self._by_host.get(name, [])

    def _abbreviated(self, name: str) -> dict[str, list[Device]]:
        """What a shortened name could stand for, by full name."""
        short, slash, slot = name.casefold().partition("/")
        hosts = [h for h in self._by_host if short in (h.casefold(), h.casefold().split(".")[0])]
        full_names = [f"{host}{slash}{slot}" for host in hosts]
        if found := {full: devices for full in full_names if (devices := self._exact(full))}:
            return found
        present = [*self._slots.values(), *(d for d in self._by_id.values() if not d.host)]
        indexed = [d for d in present if d.index is not None]
        if matches := [d for d in indexed if name in (f"gpu{d.index}", str(d.index))]:
            return {device_label(device): [device] for device in matches}
        return {key: [d] for key, d in self._by_id.items() if name and key.startswith(name)}

    def _gpus_of(self, devices: list[Device]) -> list[Device]:
        if len(devices) == 1 and devices[0].kind == "host":
            devices = self._by_host.get(devices[0].host or "", [])
        return sorted((device for device in devices if device.kind == "gpu"), key=_slot_order)

    def hint(self, name: str) -> str:
        """What to tell someone who gave an unknown name."""
        if nearest := self.nearest(name):
            return f"the nearest names are {_listed(nearest)}"
        labels = sorted({device_label(device) for device in self._by_id.values()})
        return f"known names are {_listed(labels)}" if labels else "none is known yet"


def _slot_order(device: Device) -> tuple[bool, int, str]:
    return device.kind == "host", device.index or 0, device.id


def _most_alike(wanted: str, names: Iterable[str]) -> list[str]:
    folded = {name[:_LONGEST_COMPARED].casefold(): name for name in names}
    alike = difflib.get_close_matches(wanted, folded, _NAMES_IN_MESSAGE, _LEAST_LIKENESS)
    return [folded[name] for name in alike]


def _listed(names: Iterable[str]) -> str:
    return cut_short(list(names), _NAMES_IN_MESSAGE)
