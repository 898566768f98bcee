"""`thermoledger compare`"""

import argparse
import math
import time
from pathlib import Path

import msgspec

from thermoledger.cli.options.inputs import print_notes
from thermoledger.cli.options.ledger import add_ledger_options, open_chosen_ledger
from thermoledger.cli.options.logs import add_log_details
from thermoledger.cli.options.runs import read_node_logs, saved_result
from thermoledger.cli.render.progress import Progress
from thermoledger.cli.render.sheet import add_sheet_options, check_page, show
from thermoledger.diagnosis.thermal.comparison import Cooling
from thermoledger.logs.options import LogNotes
from thermoledger.logs.times import time_or_age
from thermoledger.measure.pairing import Pair, Side, compare_sides
from thermoledger.measure.runs import runs_of
from thermoledger.model.devices import Device, gpu_device
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.names import Names
from thermoledger.pages.sheets.compare import compare_sheet

BASELINE = "baseline"
_FORMS = (
    "a log, a file from `accept --json`, a period of the ledger as START..END, or `baseline` for "
    "what `accept --save-baseline` kept"
)


class _Accepted(msgspec.Struct):
    id: str
    host: str | None
    index: int | None
    cooling: Cooling | None


class _AcceptResult(msgspec.Struct):
    devices: list[_Accepted]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", metavar="BEFORE", help=_FORMS)
    parser.add_argument("after", metavar="AFTER", help="the same; a period may leave out its END")
    parser.add_argument(
        "--device", action="append", metavar="NAME", help="only this GPU or host; repeatable"
    )
    add_sheet_options(parser)
    add_log_details(parser)
    add_ledger_options(parser)


def run(args: argparse.Namespace) -> int:
    given, notes = [args.before, args.after], LogNotes()
    check_page(args, given)
    periods = _periods([text for text in given if _is_period(text)], args)
    before, after = (
        periods[text] if text in periods else _sides(text, args, notes) for text in given
    )
    if args.device:
        wanted = _named(args.device, [side.device for side in after])
        after = [side for side in after if side.device in wanted]
    pairs, unpaired = compare_sides(before, after)
    unpaired = [] if args.device else unpaired
    document = {"devices": list(map(_pair_json, pairs)), "unpaired": [d.id for d in unpaired]}
    names = [text if text in periods else Path(text).name for text in given]
    names = given if names[0] == names[1] else names
    facts = list(zip(("Before", "After"), names, strict=True))
    show(args, document, lambda: compare_sheet(pairs, unpaired, facts))
    print_notes(notes)
    return 0


def _is_period(text: str) -> bool:
    start, dots, end = text.partition("..")
    return bool(dots) and (start + end)[:1].isdigit() and not Path(text).exists()


def _span(text: str, now_s: float, args: argparse.Namespace) -> tuple[float, float]:
    start, _, end = text.partition("..")
    start_s = time_or_age(start, now_s, args.timezone) if start else 0.0
    end_s = time_or_age(end, now_s, args.timezone) if end else math.inf
    if start_s >= end_s:
        raise ThermoledgerError(f"the period {text!r} ends before it starts")
    return start_s, end_s


def _periods(texts: list[str], args: argparse.Namespace) -> dict[str, list[Side]]:
    if not texts:
        return {}
    from thermoledger.ledger.queries.measuring import sides_of_periods

    now_s = time.time()
    spans = [_span(text, now_s, args) for text in texts]
    with open_chosen_ledger(args) as ledger, Progress("fitting") as progress:
        ledger.load_journal()
        newest_first = sorted(ledger.devices(), key=lambda known: -known.last_s)
        gpus = [known.device for known in newest_first if known.device.kind == "gpu"]
        gpus = _named(args.device, gpus) if args.device else gpus
        gpus.sort(key=lambda gpu: (gpu.host or "", gpu.index or 0))
        sides = dict(zip(texts, sides_of_periods(ledger, gpus, spans, progress), strict=True))
    for text, found in sides.items():
        if not found:
            raise ThermoledgerError(f"the ledger has no GPU's readings in the period {text!r}")
    return sides


def _sides(text: str, args: argparse.Namespace, notes: LogNotes) -> list[Side]:
    if text == BASELINE and not Path(text).exists():
        from thermoledger.ledger.records.baselines import latest_baselines

        with open_chosen_ledger(args) as ledger:
            if baselines := latest_baselines(ledger):
                return baselines
        raise ThermoledgerError("the ledger has no baseline; `accept --save-baseline` keeps one")
    if result := saved_result(text, _AcceptResult, "the output of `accept --json`"):
        return [Side(_gpu_of(d), [d.cooling] if d.cooling else []) for d in result.devices]
    runs = runs_of(read_node_logs([text], args, notes))
    return [Side(each.device, list(filter(None, [each.cooling()]))) for each in runs]


def _gpu_of(accepted: _Accepted) -> Device:
    by_place = gpu_device(host=accepted.host, index=accepted.index)
    uuid = None if accepted.id == by_place.id else accepted.id
    return gpu_device(uuid=uuid, host=accepted.host, index=accepted.index)


def _named(names: list[str], gpus: list[Device]) -> list[Device]:
    known = Names(gpus)
    return list(dict.fromkeys(gpu for name in names for gpu in known.gpus(name)))


def _pair_json(pair: Pair) -> dict[str, object]:
    gpu = pair.after.device
    own = {"id": gpu.id, "host": gpu.host, "index": gpu.index, "before_id": pair.before.device.id}
    return own | msgspec.structs.asdict(pair.change)
