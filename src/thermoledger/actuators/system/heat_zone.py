"""A folder shaped like /sys/class/thermal, whose one zone shows a temperature of our choosing.

Engines that wait on the hottest `thermal_zone*/temp`, as TensorFold does, can be pointed at it.
They wait without a time limit, so a hot value must never be left behind; and one look that finds
no zone may switch their gate off, so the file must never be missing.
"""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from thermoledger.model.errors import ThermoledgerError

ZONE_TYPE = "thermoledger"


class HeatZone:
    def __init__(self, folder: Path, real_zones: Sequence[Path] = ()) -> None:
        """`real_zones` are folders such as /sys/class/thermal; they stand in while withdrawn."""
        self._folder = folder
        self._zone = folder / "thermal_zone0"
        self._real_zones = real_zones
        self._linked = True  # An earlier run may have left links.

    def create(self) -> None:
        kind, self._linked = self._zone / "type", True
        try:
            is_ours = kind.is_file() and kind.read_text().strip() == ZONE_TYPE
            if not is_ours and any(self._folder.glob("thermal_zone*/temp")):
                raise ThermoledgerError(f"{self._folder} holds other zones; give an empty folder")
            self._zone.mkdir(parents=True, exist_ok=True)
            if not is_ours:
                kind.write_text(f"{ZONE_TYPE}\n")
        except OSError as error:
            raise ThermoledgerError(f"{error.filename or kind}: {error.strerror}") from None

    def publish(self, value_c: float) -> None:
        self._write(round(value_c * 1000))
        if self._linked:
            for link in self._folder.glob("thermal_zone*"):
                if link.is_symlink():
                    link.unlink()
            self._linked = False

    def withdraw(self) -> None:
        """Hands the engine back to the machine's own zones, and holds nothing up itself."""
        self._linked = True
        zones = [zone for root in self._real_zones for zone in sorted(root.glob("thermal_zone*"))]
        for number, zone in enumerate(zones, 1):
            with contextlib.suppress(OSError):
                (self._folder / f"thermal_zone{number}").symlink_to(zone.absolute())
        self._write(0)

    def _write(self, millidegrees: int) -> None:
        path, draft = self._zone / "temp", self._zone / "draft"
        content = f"{millidegrees}\n".encode()
        try:
            draft.write_bytes(content)
            draft.chmod(0o644)
            draft.replace(path)
        except OSError:
            # On a full disk the file's own block can still be overwritten.
            descriptor = os.open(path, os.O_WRONLY)
            try:
                os.write(descriptor, content.ljust(os.fstat(descriptor).st_size))
                os.ftruncate(descriptor, len(content))
            finally:
                os.close(descriptor)
