"""From `--source` to sources. Each is imported only when named, which keeps the guard small."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.settings import SettingsFile
from thermoledger.sources.base import Source
from thermoledger.sources.settings import SourcesSettings

FORMS = (
    "nvml, nvidia-smi, sysfs[:ROOT], scrape:URL, scrape:@FILE, guard:URL, redfish:URL and "
    "prometheus:URL"
)
SYSFS_ROOT = Path("/sys")


def open_sources(specs: Sequence[str] | None, settings: SettingsFile) -> list[Source]:
    """Without specs, what this machine has. A source that is down opens, and fails on `read`."""
    section = settings.section("sources", SourcesSettings)
    if not specs:
        return _detect(section)
    return [source for spec in dict.fromkeys(specs) for source in _open(spec, section)]


def _detect(settings: SourcesSettings) -> list[Source]:
    from thermoledger.sources.nvidia.nvml import library_is_installed
    from thermoledger.sources.sysfs.source import SysfsSource

    sources: list[Source] = []
    if library_is_installed():
        sources += _open("nvml", settings)
    elif shutil.which("nvidia-smi"):
        sources += _open("nvidia-smi", settings)
    sysfs = SysfsSource(SYSFS_ROOT, settings)
    if sysfs.has_sensors():
        sources.append(sysfs)
    return sources


def _open(spec: str, settings: SourcesSettings) -> Sequence[Source]:
    kind, _, argument = spec.partition(":")
    if spec == "nvml":
        from thermoledger.sources.nvidia.nvml import NvmlSource

        return [NvmlSource(settings.local_host())]
    if spec == "nvidia-smi":
        from thermoledger.sources.nvidia.smi import NvidiaSmiSource

        return [NvidiaSmiSource(settings.local_host(), settings.timeout_s)]
    if spec == "sysfs" or (kind == "sysfs" and argument):
        from thermoledger.sources.sysfs.source import SysfsSource

        return [SysfsSource(Path(argument).expanduser() if argument else SYSFS_ROOT, settings)]
    return _open_remote(spec, settings)


def _open_remote(spec: str, settings: SourcesSettings) -> Sequence[Source]:
    from thermoledger.net.urls import redact

    kind, _, url = spec.partition(":")
    if kind == "scrape" and url:
        from thermoledger.sources.exporters.source import ScrapeSource
        from thermoledger.sources.exporters.targets import read_targets

        urls = read_targets(Path(url[1:]).expanduser()) if url.startswith("@") else [url]
        return [ScrapeSource(target, settings) for target in urls]
    if kind == "guard" and url:
        from thermoledger.sources.guard import GuardSource

        return [GuardSource(url, settings)]
    if kind == "redfish" and url:
        from thermoledger.sources.redfish.source import RedfishSource

        return [RedfishSource(url, settings)]
    if kind == "prometheus" and url:
        from thermoledger.sources.prometheus.source import PrometheusSource

        return [PrometheusSource(url, settings)]
    raise ThermoledgerError(f"{redact(spec)!r} is not a source; the forms are {FORMS}")
