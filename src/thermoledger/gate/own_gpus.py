"""The names by which a ledger may know this engine's GPUs."""

import os
from pathlib import Path

from thermoledger.gate.settings import variable
from thermoledger.model.workloads import pod_name

NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def own_gpu_names() -> list[str]:
    """The ledger goes by the pod where an exporter labels GPUs with it, and else by the UUIDs."""
    return _words(variable("GPUS")[1]) or [*_pod(), *_visible_uuids()]


def _visible_uuids() -> list[str]:
    # A privileged container's NVML lists every GPU, so the runtime's own list goes first.
    granted = [w for w in _words(os.environ.get("NVIDIA_VISIBLE_DEVICES", "")) if _is_uuid(w)]
    listed = _listed_uuids()
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return granted or listed
    by_index = {str(index): uuid for index, uuid in enumerate(listed or granted)}
    found = []
    for word in _words(os.environ["CUDA_VISIBLE_DEVICES"]):
        if _is_uuid(word):  # CUDA takes the start of one.
            found.append(next((uuid for uuid in listed if uuid.startswith(word)), word))
        elif word in by_index:
            found.append(by_index[word])
    return found


def _listed_uuids() -> list[str]:
    try:
        import pynvml

        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return [os.fsdecode(pynvml.nvmlDeviceGetUUID(handle)) for handle in handles]
    except Exception:  # No bindings, no driver, or a lost GPU.
        return []


def _pod() -> list[str]:
    try:
        namespace = os.environ.get("POD_NAMESPACE") or NAMESPACE_FILE.read_text().strip()
    except OSError:
        return []
    return [pod_name(namespace, os.environ.get("POD_NAME") or os.uname().nodename)]


def _is_uuid(word: str) -> bool:
    return word.startswith("GPU-")


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]
