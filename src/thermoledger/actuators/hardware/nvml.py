"""Calls to NVML, with its errors in plain words. `pynvml` is imported only on use."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from thermoledger.model.errors import ThermoledgerError

_CAUSES = {
    "NO_PERMISSION": "it needs root",
    "NOT_SUPPORTED": "this GPU does not support it",
    "FUNCTION_NOT_FOUND": "this driver does not support it",
    "LIBRARY_NOT_FOUND": "it needs an NVIDIA driver, and there is none",
}
_PASSING_CAUSES = {
    "DRIVER_NOT_LOADED": "the NVIDIA driver is not loaded",
    "LIB_RM_VERSION_MISMATCH": "the NVIDIA driver was updated, and needs a reboot",
    "GPU_IS_LOST": "the GPU has fallen off the bus",
    "RESET_REQUIRED": "the GPU needs a reset",
    "TIMEOUT": "the NVIDIA driver timed out",
    "UNKNOWN": "the NVIDIA driver has failed",
}


class DriverUnavailable(ThermoledgerError):
    """The fault is the driver's and may pass. The settings are not to blame."""


def select_gpus(wanted: tuple[int | str, ...] = ()) -> list[str]:
    """The UUIDs for these indices or UUIDs, or of every GPU that answers."""
    found: dict[int, str] = {}
    with _session():
        for index in range(_call("nvmlDeviceGetCount")):
            # One that has left the bus must not keep the others unguarded.
            with contextlib.suppress(ThermoledgerError):
                handle = _call("nvmlDeviceGetHandleByIndex", index)
                found[index] = _call("nvmlDeviceGetUUID", handle)
    if not found:
        raise DriverUnavailable("NVML lists no GPU")
    for name in wanted:
        if name not in (*found, *found.values()):
            raise ThermoledgerError(f"`gpus` names {name!r}, and NVML lists no such GPU")
    return [uuid for index, uuid in found.items() if not wanted or {index, uuid} & set(wanted)]


@contextlib.contextmanager
def open_gpu(uuid: str) -> Iterator[Callable[..., Any]]:
    """Gives `call(name, *arguments)`, which makes that NVML call on this GPU."""
    with _session():
        handle = _call("nvmlDeviceGetHandleByUUID", uuid)
        yield lambda name, *arguments: _call(name, handle, *arguments)


@contextlib.contextmanager
def _session() -> Iterator[None]:
    # NVML counts its users, so this costs little while a source has it open, and a control
    # survives a driver reload.
    _call("nvmlInit")
    try:
        yield
    finally:
        _call("nvmlShutdown")


def _call(name: str, *arguments: object) -> Any:
    import pynvml

    try:
        return getattr(pynvml, name)(*arguments)
    except pynvml.NVMLError as error:
        for kind, causes in ((DriverUnavailable, _PASSING_CAUSES), (ThermoledgerError, _CAUSES)):
            for code, cause in causes.items():
                if error.value == getattr(pynvml, f"NVML_ERROR_{code}"):
                    raise kind(cause) from None
        raise ThermoledgerError(f"NVML says: {error}") from None
