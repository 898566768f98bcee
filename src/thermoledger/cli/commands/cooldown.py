"""`thermoledger cooldown`"""

import argparse
import json
from typing import Any

import msgspec

from thermoledger.cli.options.common import positive_number
from thermoledger.control.cooldown.settings import MAX_SHARE
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.events import Event
from thermoledger.model.text import printable
from thermoledger.model.words import local_second
from thermoledger.net import http
from thermoledger.net.listen import read_token, write_token
from thermoledger.net.urls import redact

DEFAULT_LEDGER = "http://127.0.0.1:9470"
TIMEOUT_S = 30.0


class _Running(msgspec.Struct):
    id: str
    state: str
    share: float
    ends_s: float
    reason: str


class _Listing(msgspec.Struct):
    at_s: float
    cooldowns: list[_Running]
    events: list[Event]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", nargs="?", choices=("list", "start", "end"), default="list")
    add("device", nargs="?", metavar="DEVICE", help="its id, or a short name such as node-1/gpu3")
    add("--duration", type=positive_number, metavar="S", help="for start (default: 300)")
    add(
        "--share",
        type=float,
        metavar="F",
        help="for start: share of its usual load; 0 is no new requests (default: 0.5)",
    )
    add("--note", metavar="TEXT", help="for start: why, for the record")
    add("--force", action="store_true", help="for start: pass the limit and the capacity floor")
    add("--ledger", default=DEFAULT_LEDGER, metavar="URL", help="`serve` (default: %(default)s)")
    add("--json", action="store_true", help="print the server's answer as JSON")


def run(args: argparse.Namespace) -> int:
    options = {"duration_s": args.duration, "share": args.share, "note": args.note}
    given = {key: value for key, value in options.items() if value is not None}
    given |= {"force": True} if args.force else {}
    if given and args.action != "start":
        raise ThermoledgerError("--duration, --share, --note and --force go with `start`")
    if args.share is not None and not 0 <= args.share <= MAX_SHARE:
        raise ThermoledgerError(f"--share must be from 0 to {MAX_SHARE}")
    if (args.action == "list") != (args.device is None):
        raise ThermoledgerError("`start` and `end` take a device, and `list` takes none")
    url = f"{args.ledger.rstrip('/')}/api/v1/cooldowns" + ("/end" if args.action == "end" else "")
    answer = _ask(url, None if args.action == "list" else {"device": args.device, **given})
    try:
        if args.action == "list":
            lines = _listing(msgspec.json.decode(answer, type=_Listing))
        else:
            lines = [_record(msgspec.json.decode(answer, type=Event))]
    except msgspec.DecodeError:
        raise ThermoledgerError(f"{redact(url)}: this is not `thermoledger serve`") from None
    if args.json:
        print(msgspec.json.format(answer).decode())
    else:
        print("\n".join(map(printable, lines)))
    return 0


def _ask(url: str, body: dict[str, Any] | None) -> bytes:
    access = http.Access(token=write_token() or read_token())
    try:
        if body is None:
            return http.request(url, access=access, timeout_s=TIMEOUT_S)
        return http.post_json(url, body, access=access, timeout_s=TIMEOUT_S)
    except http.HttpError as error:
        if error.kind == "unreachable":
            raise ThermoledgerError(f"{error}; is `thermoledger serve` running there?") from None
        try:
            detail = json.loads(error.body)["detail"]
        except (ValueError, KeyError, TypeError):
            raise error from None
        message = detail if error.status in (409, 422) else f"{error}: {detail}"
        raise ThermoledgerError(printable(str(message))) from None


def _listing(listing: _Listing) -> list[str]:
    lines = []
    for each in listing.cooldowns:
        left = (
            f"{each.ends_s - listing.at_s:.0f} s left"
            if each.state == "cooling"
            else "ramping back"
        )
        lines.append(f"{each.id}: at {each.share:.0%} of its load, {left}, because {each.reason}")
    lines = lines or ["No device is cooling down."]
    if listing.events:
        lines += ["", "Recent records:", *map(_record, sorted(listing.events, key=_written_s))]
    return lines


def _written_s(event: Event) -> float:
    return event.time_s + (event.duration_s or 0.0)


def _record(event: Event) -> str:
    return f"{local_second(_written_s(event))}  {', '.join(event.device_ids)}  {event.reason}"
