"""NVIDIA GPUs through the nvidia-smi program, where the library cannot be loaded."""

import csv
import math
import re
import subprocess

from thermoledger.model import channels
from thermoledger.model.devices import Limits, gpu_device
from thermoledger.model.readings import Reading
from thermoledger.sources.base import RESET_ADVICE, Fault, SourceError
from thermoledger.sources.polling.roster import Roster
from thermoledger.sources.settings import SourcesSettings
from thermoledger.sources.validation import throttle_flags, valid_values

KILL_WAIT_S = 0.5

CHANNELS = {
    "temperature.gpu": channels.DIE,
    "temperature.memory": channels.MEMORY,
    "power.draw": channels.POWER_W,
    "clocks.sm": channels.SM_CLOCK_MHZ,
    "utilization.gpu": channels.UTILIZATION_PCT,
    "fan.speed": channels.FAN_PCT,
    "ecc.errors.corrected.aggregate.total": channels.ECC_CORRECTED,
    "ecc.errors.uncorrected.aggregate.total": channels.ECC_UNCORRECTED,
}
REQUIRED = ("index", "uuid", "name", "temperature.gpu")
REASONS, OLD_REASONS = "clocks_event_reasons.active", "clocks_throttle_reasons.active"
POWER_LIMIT, MAX_CLOCK = "power.limit", "clocks.max.sm"

# By exit status, as the program's manual lists them.
_FAULTS: dict[int, tuple[Fault, str]] = {
    4: ("forbidden", "Give this user access to /dev/nvidia* (often the video group)"),
    6: ("absent", "Check that the GPU is seated and passed through to this machine"),
    9: ("absent", "Load the driver with `sudo modprobe nvidia`"),
    12: ("absent", "Install the driver's libraries"),
    15: ("lost", RESET_ADVICE),
}
_OTHER_FAULT: tuple[Fault, str] = ("failed", "Run nvidia-smi by hand to see more")
_UNKNOWN_FIELD = re.compile(r'Field "([^"]+)" is not a valid field')
_LOST = re.compile(r"GPU is lost|requires reset|Unable to determine the device handle", re.I)


class NvidiaSmiSource:
    name = "nvidia-smi"
    local = False  # each read starts a process

    def __init__(self, host: str, timeout_s: float) -> None:
        self.problems: list[SourceError] = []
        self._host = host
        self._timeout_s = timeout_s
        self._fields = list(dict.fromkeys((*REQUIRED, *CHANNELS, REASONS, POWER_LIMIT, MAX_CLOCK)))
        self._stuck: subprocess.Popen[str] | None = None
        self._roster = Roster()

    def read(self, now_s: float) -> list[Reading]:
        status, output = self._query()
        while status and self._replace_unknown_field(output):
            status, output = self._query()
        lines = [line.strip() for line in output.splitlines() if line.strip()]
        rows = csv.reader(lines, skipinitialspace=True, quoting=csv.QUOTE_NONE)
        readings = [reading for row in rows if (reading := self._reading(row, now_s))]
        complaints = [
            SourceError("lost", line[:200], RESET_ADVICE) for line in lines if _LOST.search(line)
        ]
        self.problems = (
            self._roster.missing(readings, now_s, fell_off_bus=bool(complaints)) or complaints
        )
        if readings:
            return readings
        if complaints:
            raise complaints[0]
        fault, fix = _FAULTS.get(status, _OTHER_FAULT)
        said = lines[0][:200].rstrip(".") if lines else f"exit status {status}"
        raise SourceError(fault, f"nvidia-smi gave no temperature: {said}", fix)

    def close(self) -> None:
        """A process that is still stuck has been sent its kill already."""

    def _query(self) -> tuple[int, str]:
        if self._stuck and self._stuck.poll() is None:
            reason = f"an earlier nvidia-smi (process {self._stuck.pid}) is stuck in the driver"
            raise SourceError("hung", reason, RESET_ADVICE)
        query = f"--query-gpu={','.join(self._fields)}"
        try:
            # Not subprocess.run, which would wait for ever on a process that cannot be killed.
            process = subprocess.Popen(
                ["nvidia-smi", query, "--format=csv,noheader,nounits"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            )
        except FileNotFoundError:
            fix = "If this machine has an NVIDIA GPU, install its driver"
            raise SourceError("absent", "nvidia-smi is not on the PATH", fix) from None
        except PermissionError:
            raise SourceError("forbidden", "this user may not run nvidia-smi") from None
        try:
            output, _ = process.communicate(timeout=self._timeout_s)
        except subprocess.TimeoutExpired:
            self._abandon(process)
            reason = f"nvidia-smi did not answer within {self._timeout_s:g} s"
            fix = "Turn persistence mode on, or raise [sources] timeout_s"
            raise SourceError("hung", reason, fix) from None
        return process.returncode, output

    def _abandon(self, process: subprocess.Popen[str]) -> None:
        process.kill()
        if process.stdout:
            process.stdout.close()
        try:
            process.wait(KILL_WAIT_S)
        except subprocess.TimeoutExpired:
            self._stuck = process

    def _replace_unknown_field(self, output: str) -> bool:
        """One field that an older driver does not know fails the whole query."""
        found = _UNKNOWN_FIELD.search(output)
        if not found or found[1] in REQUIRED or found[1] not in self._fields:
            return False
        self._fields.remove(found[1])
        if found[1] == REASONS:
            self._fields.append(OLD_REASONS)
        return True

    def _reading(self, row: list[str], now_s: float) -> Reading | None:
        if len(row) != len(self._fields) or not row[0].isdecimal():
            return None
        cells = dict(zip(self._fields, row, strict=True))
        values = valid_values(
            {channel: _number(cells.get(name)) for name, channel in CHANNELS.items()}
        )
        if channels.DIE not in values:
            return None
        reasons = cells.get(REASONS) or cells.get(OLD_REASONS) or ""
        if re.fullmatch(r"0x[0-9A-Fa-f]+", reasons):
            values |= throttle_flags(int(reasons, 16))
        device = gpu_device(
            uuid=cells["uuid"] if cells["uuid"].startswith("GPU-") else None,
            host=self._host,
            index=int(cells["index"]),
            name=cells["name"],
            limits=Limits(
                power_limit_w=_number(cells.get(POWER_LIMIT)),
                max_clock_mhz=_number(cells.get(MAX_CLOCK)),
            ),
        )
        return Reading(device, now_s, values)


def _number(cell: str | None) -> float | None:
    try:
        number = float(cell or "")
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def open_spec(_argument: str, settings: SourcesSettings) -> list[NvidiaSmiSource]:
    return [NvidiaSmiSource(settings.local_host(), settings.timeout_s)]
