"""Flags that several commands share."""

import argparse
import math
import os
from collections.abc import Callable
from pathlib import Path

from thermoledger.model.settings import default_state_dir
from thermoledger.sources.registry import spec_forms


def positive_number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return number


def number_between(
    low: float, high: float, convert: Callable[[str], float] = float
) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            number = convert(text)
        except ValueError:
            number = math.nan
        if not low <= number <= high:
            kind = "a whole number" if convert is int else "a number"
            raise argparse.ArgumentTypeError(f"{text!r} is not {kind} from {low} to {high}")
        return number

    return parse


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        type=Path,
        default=os.environ.get("THERMOLEDGER_CONFIG") or None,
        metavar="FILE",
        help="TOML settings; flags override it (default: $THERMOLEDGER_CONFIG)",
    )


def add_state_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--state-dir",
        type=Path,
        default=default_state_dir(),
        metavar="DIR",
        help="where history is kept (default: ~/.local/state/thermoledger)",
    )


def add_sources(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--source",
        action="append",
        metavar="SPEC",
        help=f"one of {spec_forms()}; repeatable (default: what this machine has)",
    )
