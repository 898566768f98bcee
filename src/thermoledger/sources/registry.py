"""Every kind of `--source`. A module is imported only when named, which keeps the guard small."""

import importlib
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.settings import SettingsFile
from thermoledger.net.urls import redact
from thermoledger.sources.base import Source
from thermoledger.sources.settings import SourcesSettings

SYSFS_ROOT = Path("/sys")


class SourceKind(NamedTuple):
    module: str  # under `sources`; it defines `open_spec(argument, settings) -> list[Source]`
    forms: tuple[str, ...]  # as help shows them: NAME, NAME:ARGUMENT or NAME[:ARGUMENT]
    # Any server could read it, so the servers of one ledger split these between them.
    shareable: bool

    def accepts(self, spec: str) -> bool:
        name, colon, argument = spec.partition(":")
        if colon:
            return bool(argument) and name not in self.forms
        return not self.forms[0].startswith(f"{name}:")


KINDS = {
    "nvml": SourceKind("nvidia.nvml", ("nvml",), shareable=False),
    "nvidia-smi": SourceKind("nvidia.smi", ("nvidia-smi",), shareable=False),
    "sysfs": SourceKind("sysfs.source", ("sysfs[:ROOT]",), shareable=False),
    "scrape": SourceKind("exporters.targets", ("scrape:URL", "scrape:@FILE"), shareable=True),
    "guard": SourceKind("guard", ("guard:URL",), shareable=True),
    "redfish": SourceKind("redfish.source", ("redfish:URL",), shareable=True),
    "prometheus": SourceKind("prometheus.source", ("prometheus:URL",), shareable=True),
}


def spec_forms() -> str:
    return ", ".join(form for kind in KINDS.values() for form in kind.forms)


def local_specs() -> list[str]:
    """The sources that read this machine and need no argument."""
    return [name for name, kind in KINDS.items() if not kind.shareable and kind.accepts(name)]


def is_shareable(source: Source) -> bool:
    kind = KINDS.get(source.name.partition(":")[0])
    return kind is not None and kind.shareable


def open_sources(specs: Sequence[str] | None, settings: SettingsFile) -> list[Source]:
    """Without specs, opens what this machine has. A source that is down fails only on `read`."""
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


def _open(spec: str, settings: SourcesSettings) -> list[Source]:
    name, _, argument = spec.partition(":")
    kind = KINDS.get(name)
    if kind is None or not kind.accepts(spec):
        raise ThermoledgerError(f"{redact(spec)!r} is not a source; the forms are {spec_forms()}")
    module = importlib.import_module(f"thermoledger.sources.{kind.module}")
    return list(module.open_spec(argument, settings))
