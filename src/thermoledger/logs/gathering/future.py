"""Refusing a log that is dated in the future, with the likely reason."""

import os
from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from thermoledger.logs.gathering.recording import LogFile, Recording
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.series import CLOCK_SKEW_S
from thermoledger.model.words import duration

# One well-known place for each offset. Where two have the same, the first is named.
_ZONES = (
    "UTC Pacific/Honolulu America/Los_Angeles America/Denver America/Chicago America/New_York "
    "America/Sao_Paulo Europe/London Europe/Berlin Europe/Helsinki Europe/Moscow Asia/Dubai "
    "Asia/Karachi Asia/Kolkata Asia/Dhaka Asia/Bangkok Asia/Shanghai Asia/Tokyo "
    "Australia/Brisbane Australia/Sydney Pacific/Auckland"
)


def refuse_future(file: LogFile, recordings: list[Recording]) -> None:
    now_s = file.options.now_s
    last_s = max(recording.last_s for recording in recordings)
    if now_s is None or last_s <= now_s + CLOCK_SKEW_S:
        return
    line = f":{file.first_future_line}" if file.first_future_line else ""
    if all(recording.dated for recording in recordings):
        advice = _zone_advice(file, last_s, now_s) or "Correct or remove such rows"
    else:
        advice = "Check --start and --interval"
    raise ThermoledgerError(
        f"{file.name}{line}: has readings up to {duration(last_s - now_s)} in the future, so "
        f"nothing was imported. {advice}, or else set this machine's clock."
    )


def _zone_advice(file: LogFile, last_s: float, now_s: float) -> str | None:
    """A log ends when its file was last written, so the difference is that between the zones."""
    written_s = os.path.getmtime(file.name) if os.path.isfile(file.name) else now_s
    if last_s - now_s > 2 * 86400:
        return None
    moment = datetime.fromtimestamp(now_s).astimezone(file.options.timezone)
    try:
        offsets_s = {name: _offset_s(moment.astimezone(ZoneInfo(name))) for name in _ZONES.split()}
    except ZoneInfoNotFoundError:
        return "Its dates are probably in another time zone: install tzdata and give --timezone"
    for ended_s in (min(written_s, now_s), now_s):
        least_s = _offset_s(moment) + last_s - ended_s - CLOCK_SKEW_S
        if fitting := [name for name, offset_s in offsets_s.items() if offset_s >= least_s]:
            zone = min(fitting, key=offsets_s.__getitem__)
            return (
                f"Its dates are probably in the zone UTC{offsets_s[zone] / 3600:+g} or east of "
                f"it. Give the zone of the machine that wrote it, such as --timezone {zone}"
            )
    return None


def _offset_s(moment: datetime) -> float:
    offset = moment.utcoffset()
    return offset.total_seconds() if offset else 0.0
