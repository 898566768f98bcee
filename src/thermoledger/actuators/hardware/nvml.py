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
    "DRIVER_NOT_LOADED": "the NVIDIA driver is not loaded",
}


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
        raise ThermoledgerError("NVML lists no GPU")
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
        causes = {getattr(pynvml, f"NVML_ERROR_{code}"): text for code, text in _CAUSES.items()}
        raise ThermoledgerError(causes.get(error.value, f"NVML says: {error}")) from None
