"""`thermoledger maintenance`"""

import argparse
import time
from collections.abc import Iterator

from thermoledger.cli.commands.status import window_end_s
from thermoledger.cli.options.ledger import add_ledger_options, open_chosen_ledger
from thermoledger.cli.render.diagnosis import gain_words
from thermoledger.cli.render.output import print_json
from thermoledger.diagnosis.upkeep.maintenance import JOB_WORDS, JOBS, Due
from thermoledger.ledger.diagnosis.inputs import diagnosis_setup
from thermoledger.ledger.ledger import Ledger
from thermoledger.ledger.queries.status import fleet_status
from thermoledger.ledger.records.maintenance import (
    Done,
    Request,
    done_jobs,
    job_json,
    record_job,
    void_job,
    with_gains,
)
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.settings import SettingsFile
from thermoledger.model.text import printable
from thermoledger.model.words import cut_short, device_label, local_date

_UPCOMING_LISTED = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    change = parser.add_mutually_exclusive_group()
    change.add_argument("--record", choices=(*JOBS, "rma"), help="record a job that was done")
    change.add_argument("--void", metavar="ID", help="take a record back")
    parser.add_argument("--host", metavar="NAME", help="the host whose jobs to record or list")
    parser.add_argument("--device", help="record the job on this GPU alone")
    parser.add_argument("--note", default="", metavar="TEXT", help="kept with the record")
    parser.add_argument(
        "--at",
        metavar="TIME|last",
        help="when the job was finished, or the time to list for (default: now)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_ledger_options(parser)


def run(args: argparse.Namespace) -> int:
    if not args.record and (args.device or args.note):
        raise ThermoledgerError("--device and --note go with --record")
    with open_chosen_ledger(args) as ledger:
        ledger.load_journal()
        act = _record if args.record else _list if args.void is None else _void
        result, lines = act(ledger, args)
    if args.json:
        print_json(result)
    else:
        print(*map(printable, lines), sep="\n")
    return 0


def _record(ledger: Ledger, args: argparse.Namespace) -> tuple[object, list[str]]:
    time_s = window_end_s(ledger, args.at) if args.at else None
    request = Request(args.record, args.host, args.device, time_s, args.note)
    job = record_job(ledger, request, time.time())
    whom = (
        device_label(ledger.names().one(job.device_ids[0]))
        if len(job.device_ids) == 1
        else f"{len(job.device_ids)} GPUs on {_host(job.host)}"
    )
    effect = "Its findings are under verification until a day of load shows what it gained."
    if job.job == "swap":
        effect = f"{job.device_ids[0]} retires with its history once it is out."
    return job_json(job), [
        f"Recorded the {JOB_WORDS[job.job]} of {whom}, {local_date(job.time_s)}.",
        effect,
        f"If that was a mistake: thermoledger maintenance --void {job.id}",
    ]


def _void(ledger: Ledger, args: argparse.Namespace) -> tuple[object, list[str]]:
    job = void_job(ledger, args.void, time.time())
    what = f"{JOB_WORDS[job.job]} on {_host(job.host)}, {local_date(job.time_s)}"
    return job_json(job), [f"Voided the record of the {what}."]


def _list(ledger: Ledger, args: argparse.Namespace) -> tuple[object, list[str]]:
    at_s = window_end_s(ledger, args.at)
    fleet = fleet_status(ledger, at_s, diagnosis_setup(SettingsFile(args.config)))
    hosts = {gpu.host for gpu in ledger.names().gpus(args.host)} if args.host else None
    due = [each for each in fleet.due if hosts is None or each.host in hosts]
    jobs = [job for job in done_jobs(ledger, at_s) if hosts is None or job.host in hosts]
    done = with_gains(ledger, jobs)
    labels = {each.device.id: device_label(each.device) for each in fleet.devices}
    return {"due": due, "done": done}, [*_due_lines(due, labels), *_done_lines(done)]


def _due_lines(due: list[Due], labels: dict[str, str]) -> Iterator[str]:
    def line(each: Due) -> str:
        named = cut_short([labels.get(key, key) for key in each.device_ids], 4)
        whom = f" ({named})" if named else ""
        what = f"{JOB_WORDS[each.job]}; {each.reason}{whom}"
        return f"  {local_date(each.due_s)}  {_host(each.host)}: {what}"

    now, later = [d for d in due if d.overdue], [d for d in due if not d.overdue]
    yield "Due now" if now else "Nothing is due."
    yield from map(line, now)
    if later:
        yield "Coming up"
        yield from map(line, later[:_UPCOMING_LISTED])
    if later[_UPCOMING_LISTED:]:
        yield f"  and {len(later) - _UPCOMING_LISTED} later ones, which --json lists"


def _done_lines(done: list[Done]) -> Iterator[str]:
    if done:
        yield "Done"
    for job in done:
        note = f" ({job.note})" if job.note else ""
        what = f"{JOB_WORDS[job.job]}{note}"
        yield f"  {local_date(job.time_s)}  {_host(job.host)}: {what}; {gain_words(job)} [{job.id}]"


def _host(name: str | None) -> str:
    return name or "an unnamed host"
