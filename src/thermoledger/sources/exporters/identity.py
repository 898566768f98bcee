"""From a series' labels to the GPU that it describes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from thermoledger.model.devices import Device, gpu_device
from thermoledger.model.workloads import Workload
from thermoledger.net.listen import is_loopback
from thermoledger.sources.settings import TOPOLOGY_KEYS, LabelNames

# In Kubernetes dcgm-exporter's own label often holds its pod's name, so a node label goes first.
HOST_LABELS = ("node", "kubernetes_node", "nodename", "Hostname", "hostname", "host")
MAX_LABEL_LENGTH = 253

Labels = Mapping[str, str]

_EXPORTER_POD = re.compile(r"(dcgm|gpu|metrics)-exporter|telegraf")
_LABEL = re.compile(r'\s*([A-Za-z_]\w*)\s*=\s*"((?:[^"\\]|\\.)*)"\s*(?:,|$)')


def parse_labels(text: str) -> dict[str, str]:
    """The text between a series' braces. Raises ValueError if it is torn."""
    labels, position, end = {}, 0, len(text.rstrip())
    while position < end:
        found = _LABEL.match(text, position)
        if not found:
            raise ValueError("malformed labels")
        labels[found[1]] = re.sub(r"\\(.)", lambda pair: pair[1].replace("n", " "), found[2])
        position = found.end()
    return labels


@dataclass(frozen=True, slots=True)
class Identifier:
    names: LabelNames = field(default_factory=LabelNames)
    fallback_host: str | None = None
    forced_host: str | None = None
    topology: tuple[tuple[str, str], ...] = ()

    def gpu(self, labels: Labels) -> Device | None:
        """None for an AMD partition, which would count its GPU again, and for no GPU at all."""
        if labels.get("gpu_partition_id", "0") not in ("0", "NA", ""):
            return None
        number = _first(labels, "gpu", "gpu_id", "index", "ordinal", "minor_number") or ""
        index = int(number) if number.isdecimal() and len(number) < 5 else None
        name = _first(labels, "modelName", "card_model", "name")
        uuid = _nvidia_uuid(labels) or _amd_serial(labels, name, index)
        if uuid is None and index is None:
            return None
        return gpu_device(
            uuid=uuid, host=self.host(labels), index=index, name=name, labels=self.place(labels)
        )

    def host(self, labels: Labels) -> str | None:
        if self.forced_host:
            return self.forced_host
        named = _first(labels, self.names.host or "", *HOST_LABELS)
        address = re.sub(r":\d+$", "", _first(labels, "instance") or "").strip("[]")
        if named and not is_loopback(named):
            return named
        return address if address and not is_loopback(address) else self.fallback_host

    def place(self, labels: Labels) -> tuple[tuple[str, str], ...]:
        found = {key: _first(labels, getattr(self.names, key)) for key in TOPOLOGY_KEYS}
        known = {key: value for key, value in found.items() if value}
        return tuple((known | dict(self.topology)).items())


def workload_of(labels: Labels) -> Workload | None:
    """From dcgm-exporter's, AMD's or jobstats' labels. None for a GPU that runs nothing known."""
    job = _first(labels, "hpc_job", "exported_hpc_job", "jobid", "job_id") or ""
    # Prometheus puts the exporter's own pod in `pod`, and renames the label that was there.
    pod = _first(labels, "exported_pod", "pod_name", "pod") or ""
    if not labels.get("exported_pod") and _EXPORTER_POD.search(pod):
        pod = ""
    namespace = pod and _first(labels, "exported_namespace", "pod_namespace", "namespace")
    job = "" if job == "0" else job
    return Workload(job, namespace or "", pod) if job or pod else None


def numbered_job(value: float) -> Workload | None:
    """From the value of jobstats' metric, which is 0 for an idle GPU."""
    return Workload(str(int(value))) if 1 <= value < 2**53 else None


def _first(labels: Labels, *names: str) -> str | None:
    value = next((labels[name] for name in names if labels.get(name)), "")
    return "".join(filter(str.isprintable, value[:MAX_LABEL_LENGTH])).strip() or None


def _nvidia_uuid(labels: Labels) -> str | None:
    uuid = _first(labels, "UUID", "uuid")
    if uuid is None or uuid.startswith("MIG-") or "N/A" in uuid:
        return None
    # nvidia_gpu_exporter drops the prefix that NVML and DCGM keep.
    return uuid if uuid.startswith("GPU-") else "GPU-" + uuid


def _amd_serial(labels: Labels, name: str | None, index: int | None) -> str | None:
    serial = _first(labels, "serial_number")
    if serial is None or serial.strip("0") in ("", "NA", "N/A"):
        return None
    # An MI250's two dies share its serial number.
    second_die = "MI250" in (name or "") and (index or 0) % 2
    return f"AMD-{serial}-1" if second_die else f"AMD-{serial}"
