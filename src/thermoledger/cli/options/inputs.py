"""The recorded input of `report` and `import`: logs, or a Prometheus server's history."""

import argparse
from collections.abc import Iterator

from thermoledger.cli.options import prometheus as prometheus_input
from thermoledger.cli.options.logs import add_log_options, log_options
from thermoledger.cli.render.output import warn
from thermoledger.cli.render.progress import Progress
from thermoledger.logs.options import LogNotes
from thermoledger.logs.reader import read_logs
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.series import Series
from thermoledger.model.settings import SettingsFile


def add_inputs(parser: argparse.ArgumentParser, *, optional: bool = False) -> None:
    add_log_options(parser, optional=optional)
    prometheus_input.add_arguments(parser)


def read_inputs(
    args: argparse.Namespace,
    notes: LogNotes,
    *,
    for_storage: bool = False,
    span: tuple[float, float] | None = None,
) -> Iterator[Series]:
    """`span` is what to ask Prometheus for, from a caller that cuts a period out by itself."""
    if not any(map(prometheus_input.is_prometheus, args.files)):
        if (args.since or args.until) and span is None:
            raise ThermoledgerError(
                "--since and --until are for prometheus:URL; a file is read whole"
            )
        with Progress("reading") as progress:
            options = log_options(args, for_storage=for_storage)
            yield from read_logs(args.files, options, notes, progress)
    elif len(args.files) == 1:
        state_dir = args.state_dir if for_storage else None
        settings = SettingsFile(args.config)
        yield from prometheus_input.read_series(
            args.files[0], args, settings, state_dir=state_dir, span=span, runs=notes.runs
        )
    else:
        raise ThermoledgerError("give prometheus:URL by itself, not beside other inputs")


def print_notes(notes: LogNotes) -> None:
    for line in notes.lines():
        warn(line)
