"""`thermoledger headroom`"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from thermoledger.cli.options.common import number_between
from thermoledger.cli.options.inputs import print_notes
from thermoledger.cli.options.ledger import add_ledger_options, open_chosen_ledger
from thermoledger.cli.options.logs import add_log_details
from thermoledger.cli.options.runs import (
    percent_between,
    read_node_logs,
    saved_result,
)
from thermoledger.cli.render.progress import Progress
from thermoledger.cli.render.sheet import add_sheet_options, check_page, show
from thermoledger.diagnosis.daily.days import DayObserver
from thermoledger.diagnosis.thermal.model import ThermalModel
from thermoledger.ledger.diagnosis.inputs import diagnosis_setup
from thermoledger.logs.options import LogNotes
from thermoledger.measure.headroom import (
    Peak,
    Worsening,
    headroom,
    least_first,
    reported_peak,
    usual_peak,
)
from thermoledger.model import channels
from thermoledger.model.devices import Device, Limits
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.names import Names
from thermoledger.model.settings import SettingsFile
from thermoledger.model.topology import NAME_KEYS, Position, Topology
from thermoledger.pages.sheets.headroom import headroom_sheet

Peaks = list[tuple[Device, Peak | None]]


class _Sensor(msgspec.Struct):
    peak_c: Annotated[float, msgspec.Meta(ge=-40, le=150)]


class _Reported(msgspec.Struct):
    id: str
    host: str | None = None
    index: int | None = None
    limits: Limits = Limits()
    position: Position = Position()
    sensors: dict[str, _Sensor] = {}
    thermal_throttle_s: float | None = None
    model: ThermalModel | None = None


class _Report(msgspec.Struct):
    devices: list[_Reported]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="*",
        metavar="FILE",
        help="logs, or what `report --json` or `status --json` printed (default: the ledger)",
    )
    parser.add_argument(
        "--inlet",
        type=number_between(-60, 60),
        default=0.0,
        metavar="K",
        help="the air or the coolant comes in this much warmer",
    )
    parser.add_argument(
        "--resistance",
        type=percent_between(-90, 1000),
        default=0.0,
        metavar="PCT",
        help="the loop's, or the heatsink's, thermal resistance grows by this many percent",
    )
    parser.add_argument(
        "--where",
        action="append",
        metavar="NAME",
        help="only the GPUs of this loop, zone, rack or host, or this GPU; repeatable",
    )
    add_sheet_options(parser)
    add_log_details(parser)
    add_ledger_options(parser)


def run(args: argparse.Namespace) -> int:
    check_page(args, args.files)
    topology, notes = diagnosis_setup(SettingsFile(args.config)).topology, LogNotes()
    peaks = _from_files(args, notes) if args.files else _from_ledger(args)
    if not peaks:
        raise ThermoledgerError("there are no readings of a GPU")
    devices = {gpu.id: gpu for gpu, _ in peaks}
    if args.where:
        devices = {g.id: g for name in args.where for g in _at(name, [*devices.values()], topology)}
    change = Worsening(args.inlet, args.resistance / 100)
    ranked = least_first([headroom(gpu, peak, change) for gpu, peak in peaks if gpu.id in devices])
    document = {
        "inlet_k": change.inlet_k,
        "resistance_share": change.resistance_share,
        "throttling": sum(bool(each.throttles) for each in ranked),
        "devices": ranked,
    }
    origin = ", ".join(Path(file).name for file in args.files[:4]) or "the ledger"
    facts = [("From", origin), *(("Only", name) for name in args.where or ())]
    show(args, document, lambda: headroom_sheet(ranked, devices, change, facts))
    print_notes(notes)
    return 0


def _from_ledger(args: argparse.Namespace) -> Peaks:
    from thermoledger.ledger.queries.measuring import present_gpus, usual_peaks

    with open_chosen_ledger(args) as ledger, Progress("reading") as progress:
        gpus = present_gpus(ledger)
        return list(zip((k.device for k in gpus), usual_peaks(ledger, gpus, progress), strict=True))


def _from_files(args: argparse.Namespace, notes: LogNotes) -> Peaks:
    what = "the output of `report --json` or `status --json`"
    reports = {file: saved_result(file, _Report, what) for file in args.files}
    peaks = [_reported(gpu) for report in reports.values() if report for gpu in report.devices]
    if logs := [file for file, report in reports.items() if not report]:
        observer, gpus = DayObserver(), {}
        for series in read_node_logs(logs, args, notes):
            if series.device.kind == "gpu":
                observer.add(series)
                gpus[series.device.id] = series.device
        days = observer.finish()
        peaks += [(gpu, usual_peak(gpu, days.get(key, ()))) for key, gpu in gpus.items()]
    return peaks


def _reported(gpu: _Reported) -> tuple[Device, Peak | None]:
    labels = tuple((key, name) for key in NAME_KEYS if (name := getattr(gpu.position, key)))
    device = Device(gpu.id, host=gpu.host, index=gpu.index, limits=gpu.limits, labels=labels)
    die, model = gpu.sensors.get(channels.DIE), gpu.model
    if die and model and model.resistance_k_per_w > 0 and model.resistances_k_per_w:
        return device, reported_peak(model, die.peak_c, bool(gpu.thermal_throttle_s))
    return device, None


def _at(name: str, gpus: Sequence[Device], topology: Topology) -> list[Device]:
    positions = ((gpu, topology.position_of(gpu)) for gpu in gpus)
    there = [gpu for gpu, at in positions if name in (at.loop, at.zone, at.rack)]
    return there or Names(gpus).gpus(name)
