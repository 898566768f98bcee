"""`thermoledger cluster`: it asks the schedulers and gateways themselves, so it needs no server."""

import argparse
import contextlib
import json
import logging
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import msgspec

from thermoledger.actuators.cluster.node_marks import Marker
from thermoledger.actuators.cluster.schedulers import configured_markings
from thermoledger.actuators.gateways.registry import KINDS
from thermoledger.cli.options.ledger import add_ledger_options, open_chosen_ledger
from thermoledger.cli.render.output import warn
from thermoledger.control.cluster.marks import EXPIRED, Node
from thermoledger.control.cluster.workers import Hold, action_words
from thermoledger.ledger.records import cluster_log
from thermoledger.ledger.records.gateway_holds import load_holds
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.events import Event
from thermoledger.model.settings import SettingsFile
from thermoledger.model.text import printable
from thermoledger.model.words import local_second
from thermoledger.server.actions.gateway_reconciler import undo_holds
from thermoledger.sources.settings import SourcesSettings
from thermoledger.store.database import Database

SHOWN_EVENTS = 20
GATEWAY_WAIT_S = 30.0
T = TypeVar("T")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        nargs="?",
        choices=("show", "undo", "resume"),
        default="show",
        help="`undo` lifts the marks and pauses marking until `resume`",
    )
    parser.add_argument("nodes", nargs="*", metavar="NODE", help="or a worker's URL; default: all")
    parser.add_argument(
        "--expired", action="store_true", help="for undo: only expired drains, and with no pause"
    )
    parser.add_argument("--json", action="store_true", help="for show: print JSON")
    add_ledger_options(parser)


def run(args: argparse.Namespace) -> int:
    if (args.expired and args.action != "undo") or (args.json and args.action != "show"):
        raise ThermoledgerError("--expired goes with `undo`, and --json with `show`")
    file = SettingsFile(args.config)
    if not any(map(file.has, ("kubernetes", "slurm", "haproxy", "gateways"))):
        raise ThermoledgerError(
            "give the server's settings, with a [kubernetes], [slurm], [haproxy] or [gateways] "
            "section: --config FILE"
        )
    args.nodes = [name.rstrip("/") for name in args.nodes]
    cluster_log.log.setLevel(logging.WARNING)  # each action is printed instead
    if args.action == "resume":
        _resume(args)
        return 0
    markers = [marking.marker for marking in configured_markings(file, also_disabled=True)]
    failures: list[str] = []
    (_undo if args.action == "undo" else _show)(args, markers, failures)
    if failures:
        raise ThermoledgerError(printable("; ".join(dict.fromkeys(failures))))
    return 0


def _show(args: argparse.Namespace, markers: list[Marker], failures: list[str]) -> None:
    marks, holds = list(_marked(markers, args.nodes, failures)), _holds(args)
    stored = _with_ledger(
        args,
        lambda database: (cluster_log.paused(database), cluster_log.latest(database, SHOWN_EVENTS)),
        "pauses and past actions are unknown",
    )
    paused, past = (sorted(stored[0]), stored[1]) if stored else (None, None)
    if args.json:
        rows = [
            {
                "node": node.name,
                "mark": marker.name,
                "value": node.mark,
                "expires_s": node.expires_s,
            }
            for marker, node in marks
        ] + [
            {"node": h.worker_url, "mark": KINDS[h.kind].name, "value": h.mark, "expires_s": None}
            for h in holds
        ]
        answer = {"marks": rows, "paused": paused, "events": msgspec.to_builtins(past)}
        print(json.dumps(answer, indent=2))
        return
    lines = [
        f"{node.name}  {marker.title}: {node.mark}"
        + ("" if node.expires_s is None else f", until {local_second(node.expires_s)}")
        for marker, node in marks
    ] + [f"{hold.worker_url}  {KINDS[hold.kind].title}: {hold.mark}" for hold in holds]
    lines = lines or ([] if failures else ["No node is marked."])
    if paused:
        where = "every node" if cluster_log.EVERYWHERE in paused else ", ".join(paused)
        lines.append(f"Marking is paused on {where}.")
    if past := [event for event in past or () if not args.nodes or event.subject in args.nodes]:
        lines += [
            "",
            "Lately:",
            *(f"{local_second(event.time_s)}  {event.reason}" for event in past),
        ]
    for line in lines:
        print(printable(line))


def _undo(args: argparse.Namespace, markers: list[Marker], failures: list[str]) -> None:
    def pause(database: Database) -> bool:
        cluster_log.pause(database, args.nodes)
        print("Marking is paused until `thermoledger cluster resume`.")
        return True

    marks = list(_marked(markers, args.nodes, failures))
    if args.expired:
        marks = [(m, n) for m, n in marks if n.expires_s is not None and n.expires_s <= time.time()]
    paused = args.expired or _with_ledger(args, pause, "a server may mark these nodes again")
    why = EXPIRED if args.expired else "An operator undid it."
    done = []
    for marker, node in marks:
        try:
            marker.lift(node.name)
        except ThermoledgerError as error:
            failures.append(f"{node.name}: {error}")
            continue
        reason = f"{marker.title} lifted from {node.name}. {why}"
        print(printable(reason))
        code = f"{marker.name}_lifted"
        done.append(Event(time.time(), cluster_log.KIND, code, reason, node.name, (), node.name))
    if done and paused:
        _with_ledger(args, lambda database: cluster_log.record(database, done), "it is not logged")
    if holds := [] if args.expired else _holds(args):
        _undo_gateways(args, holds, why, failures)
    if not (marks or holds or failures or args.expired):
        print("No node was marked.")


def _undo_gateways(
    args: argparse.Namespace, holds: list[Hold], why: str, failures: list[str]
) -> None:
    logins = SettingsFile(args.config).section("sources", SourcesSettings)
    with contextlib.closing(open_chosen_ledger(args).database) as database:
        left = undo_holds(database, logins, holds, why, GATEWAY_WAIT_S)
    failures += [f"{url}: {cause or 'it is not back yet'}" for url, cause in left.items()]
    for hold in holds:
        if hold.worker_url not in left:
            done = action_words("lifted", KINDS[hold.kind].title, hold.worker_url, hold.mark)
            print(printable(f"{done}. {why}"))


def _holds(args: argparse.Namespace) -> list[Hold]:
    """The marks in gateways, which only the ledger's journal knows."""
    if not SettingsFile(args.config).has("gateways"):
        return []
    holds = _with_ledger(args, load_holds, "the marks in gateways are unknown") or []
    return [hold for hold in holds if not args.nodes or hold.worker_url in args.nodes]


def _resume(args: argparse.Namespace) -> None:
    with contextlib.closing(open_chosen_ledger(args).database) as database:
        if args.nodes and cluster_log.EVERYWHERE in cluster_log.paused(database):
            raise ThermoledgerError("marking is paused on every node, so resume with no node named")
        cluster_log.resume(database, args.nodes)
    print("Marking is resumed.")


def _marked(
    markers: list[Marker], names: list[str], failures: list[str]
) -> Iterator[tuple[Marker, Node]]:
    """One scheduler's failure does not keep the other's marks from being seen or lifted."""
    unknown = {name for name in names if "://" not in name}  # the others are gateways' workers
    for marker in markers:
        try:
            nodes = marker.survey()
        except ThermoledgerError as error:
            failures.append(str(error))
            continue
        unknown -= {node.name for node in nodes}
        chosen = (node for node in nodes if not names or node.name in names)
        yield from ((marker, node) for node in chosen if node.mark is not None)
    if unknown and not failures:
        raise ThermoledgerError(f"no scheduler has a node named {min(unknown)!r}")


def _with_ledger(args: argparse.Namespace, use: Callable[[Database], T], loss: str) -> T | None:
    try:
        with contextlib.closing(open_chosen_ledger(args).database) as database:
            return use(database)
    except (ThermoledgerError, OSError) as error:
        warn(f"without the ledger, {loss}: {error}")
        return None
