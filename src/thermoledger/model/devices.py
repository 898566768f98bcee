"""Whose readings these are."""

from dataclasses import dataclass, replace
from typing import Literal

HOST_PREFIX = "host:"
# The names of GPUs whose driver gives none.
AMD_GPU, AMD_INTEGRATED_GPU, INTEL_GPU = "AMD GPU", "AMD integrated GPU", "Intel GPU"


@dataclass(frozen=True, slots=True)
class Limits:
    """What a device says of itself. None is unknown."""

    max_operating_c: float | None = None
    slowdown_c: float | None = None
    shutdown_c: float | None = None
    memory_max_c: float | None = None
    power_limit_w: float | None = None
    max_clock_mhz: float | None = None
    hotspot_max_c: float | None = None
    cpu_max_c: float | None = None  # of a host whose board sensors include an x86 CPU's


@dataclass(frozen=True, slots=True)
class Device:
    """A GPU, or a host with its own sensors. Only `id` is identity; the rest can change."""

    id: str
    kind: Literal["gpu", "host"] = "gpu"
    host: str | None = None
    index: int | None = None
    name: str | None = None
    # "position" means that the id is made of host and index, so it does not follow a swap.
    identity: Literal["hardware", "position"] = "hardware"
    limits: Limits = Limits()
    # Topology that a source knows, such as ("rack", "r7").
    labels: tuple[tuple[str, str], ...] = ()


def gpu_device(
    *,
    uuid: str | None = None,
    host: str | None = None,
    index: int | None = None,
    name: str | None = None,
    limits: Limits | None = None,
    labels: tuple[tuple[str, str], ...] = (),
) -> Device:
    """Key a GPU on its UUID (or serial), else on its host and index."""
    slot = f"gpu{index or 0}"
    return Device(
        id=uuid or (f"{host}/{slot}" if host else slot),
        host=host,
        index=index,
        name=name,
        identity="hardware" if uuid else "position",
        limits=limits or Limits(),
        labels=labels,
    )


def host_device(host: str | None) -> Device:
    """The owner of a machine's own sensors: thermal zones, inlet, coolant."""
    return Device(id=HOST_PREFIX + (host or ""), kind="host", host=host, identity="position")


def described_anew(older: Device, newer: Device) -> Device:
    """The newer description, with what it leaves unknown taken from the older."""
    return replace(
        newer,
        host=newer.host or older.host,
        index=older.index if newer.index is None else newer.index,
        name=newer.name or older.name,
        limits=older.limits if newer.limits == Limits() else newer.limits,
        labels=newer.labels or older.labels,
    )
