"""Dates as people write them. Standard library only, so that any command can import it."""

import contextlib
import re
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from thermoledger.logs.options import DateOrder, LogOptions, quoted
from thermoledger.model.errors import ThermoledgerError

# 2000 to 2100. A smaller number is elapsed time, or a date that has lost digits.
EARLIEST_S = 946_684_800.0
LATEST_S = 4_102_444_800.0

_CLOCK = re.compile(r"(.*?)(\d{1,3}):([0-5]\d):(.*)")
_HALF_DAY = re.compile(r"\b([AP])\.?M\b\.?")
_OFFSET = re.compile(r"(?:^|\s|UTC|GMT)([+-])(\d\d?):?(\d\d)?(?=\s|$)")
_UTC = re.compile(r"\b(?:Z|UTC|GMT)\b")
_ZONE_NAME = re.compile(r"\b[A-Z]{1,3}[A-BD-Z]T\b|\b(?:MSK|ICT)\b")
_WEEKDAY = re.compile(r"\b(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*")
_YEAR_FIRST = ("%Y %m %d", "%Y %b %d")
_NAMED_MONTH = ("%b %d %Y", "%d %b %Y", "%B %d %Y", "%d %B %Y", "%d %b %y")
_BY_ORDER = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y")}


class Minute(NamedTuple):
    start_s: float  # Unix time if dated, else since midnight
    repeat_s: float  # later than `start_s` in the hour that clocks repeat in autumn
    dated: bool


def parse_time(text: str, zone: tzinfo | None = None) -> float:
    """Unix time from ISO 8601, nvidia-smi's form or Unix seconds. None is this machine's zone."""
    try:
        time_s = float(text)
    except ValueError:
        try:
            moment = datetime.fromisoformat(text.strip().replace("/", "-"))
            time_s = moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
        except (ValueError, OverflowError):
            time_s = -1.0
    if not 0 <= time_s < LATEST_S:
        raise ThermoledgerError(
            f"{quoted(text)} is not a time; write 2026-04-21T20:54:00Z, "
            "'2026-04-21 20:54' (local time) or Unix seconds"
        )
    return time_s


def parse_minute(text: str, zone: tzinfo | None, order: DateOrder | None) -> Minute | None:
    """Read a timestamp with its seconds cut out, such as "Apr 10 10:23: UTC 2026"."""
    clock = _CLOCK.fullmatch(text.upper())
    if not clock:
        return None
    hour = _parse_hour(clock[1], int(clock[2]), clock[4], zone, order)
    past_s = int(clock[3]) * 60
    return hour and Minute(hour.start_s + past_s, hour.repeat_s + past_s, hour.dated)


def parse_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ThermoledgerError(
            f"{name!r} is not a time zone, such as UTC or Europe/Berlin"
        ) from None


def parse_stamp(text: str, options: LogOptions) -> float | None:
    """The time on a line such as `date` writes, or None if the line is something else."""
    with contextlib.suppress(ThermoledgerError):
        time_s = parse_time(text, options.timezone)
        return time_s if time_s >= EARLIEST_S else None
    if clock := re.fullmatch(r"(.{0,40}\d:\d\d:)(\d\d)(.{0,20})", text):
        minute = parse_minute(clock[1] + clock[3], options.timezone, options.date_order)
        if minute and minute.dated:
            return minute.start_s + int(clock[2])
    return None


@lru_cache(maxsize=1 << 14)
def _parse_hour(
    before: str, hour: int, after: str, zone: tzinfo | None, order: DateOrder | None
) -> Minute | None:
    if half_day := _HALF_DAY.search(after):
        hour = hour % 12 + (12 if half_day[1] == "P" else 0)
        after = _HALF_DAY.sub("", after)
    try:
        zone, after = _take_zone(after, zone)
        written_day = re.sub(r"(?<=\d)T$", "", before) + " " + after
        if not written_day.strip():
            since_midnight_s = hour * 3600.0
            return Minute(since_midnight_s, since_midnight_s, dated=False)
        day = _parse_day(written_day, order)
        if day is None:
            return None
        moment = datetime(day.year, day.month, day.day, hour, tzinfo=zone)
        return Minute(moment.timestamp(), moment.replace(fold=1).timestamp(), dated=True)
    except (ValueError, OverflowError):
        return None


def _take_zone(text: str, default: tzinfo | None) -> tuple[tzinfo | None, str]:
    zone = UTC if _UTC.search(text) else default
    if offset := _OFFSET.search(text):
        ahead = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        zone = timezone(ahead if offset[1] == "+" else -ahead)
    # Names such as CST mean several zones, so they are left to the default.
    return zone, _ZONE_NAME.sub("", _UTC.sub("", _OFFSET.sub("", text)))


@lru_cache(maxsize=4096)
def _parse_day(text: str, order: DateOrder | None) -> date | None:
    words = " ".join(re.findall(r"\d+|[A-Z]+", _WEEKDAY.sub("", text)))
    if re.fullmatch(r"\d{8}", words):
        words = f"{words[:4]} {words[4:6]} {words[6:]}"
    for form in (*_YEAR_FIRST, *_NAMED_MONTH, *(_BY_ORDER[order] if order else ())):
        with contextlib.suppress(ValueError):
            return datetime.strptime(words, form).date()
    return None
