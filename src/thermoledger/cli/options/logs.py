"""Flags of the commands that read saved logs."""

import argparse
import time
from zoneinfo import ZoneInfo

from thermoledger.cli.options.common import positive_number
from thermoledger.logs.dates import parse_time, parse_zone
from thermoledger.logs.options import LogOptions
from thermoledger.model.errors import ThermoledgerError


def add_log_options(parser: argparse.ArgumentParser, *, optional: bool = False) -> None:
    parser.add_argument(
        "files",
        nargs="*" if optional else "+",
        metavar="FILE",
        help="any output of nvidia-smi, another tool's log, a saved scrape, CSV, JSON or Parquet; "
        "may be compressed or in an archive; - is standard input",
    )
    add_log_details(parser)


def add_log_details(parser: argparse.ArgumentParser) -> None:
    """For a command that names its logs itself."""
    parser.add_argument(
        "--interval",
        type=positive_number,
        metavar="S",
        help="seconds between readings; needed where a log has no times",
    )
    add_reading_options(parser)


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    """For a command that names its log and its --interval itself."""
    group = parser.add_argument_group("what a log does not say")
    group.add_argument("--host", metavar="NAME", help="the machine that it comes from")
    group.add_argument("--start", metavar="TIME", help="when it began, if it has no dates")
    group.add_argument(
        "--column",
        action="append",
        type=_column,
        metavar="NAME=ROLE",
        help="what a column holds, by name or position from 1: time, index, uuid, host, die, "
        "memory, vrm, inlet, coolant, board, power_w, ignore and more; repeatable",
    )
    group.add_argument(
        "--timezone",
        type=_zone,
        metavar="ZONE",
        help="the zone of its dates, such as UTC or Europe/Berlin (default: this machine's)",
    )
    group.add_argument(
        "--date-order", choices=("dmy", "mdy"), help="how to read a date such as 01/02/2026"
    )


def log_options(args: argparse.Namespace, *, for_storage: bool = False) -> LogOptions:
    return LogOptions(
        interval_s=args.interval,
        host=args.host,
        start_s=None if args.start is None else parse_time(args.start, args.timezone),
        columns=tuple(args.column or ()),
        timezone=args.timezone,
        date_order=args.date_order,
        for_storage=for_storage,
        now_s=time.time() if for_storage else None,
    )


def _column(text: str) -> tuple[str, str]:
    name, _, role = text.rpartition("=")
    if not name.strip() or not role.strip():
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=ROLE, such as t1=die or 4=die")
    return name.strip(), role.strip()


def _zone(text: str) -> ZoneInfo:
    try:
        return parse_zone(text)
    except ThermoledgerError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
