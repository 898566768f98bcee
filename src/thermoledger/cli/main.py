"""The entry point. It imports only the command that was asked for, so the guard stays small.

Each command's module has `add_arguments(parser)` and `run(args) -> int`.
"""

import argparse
import gc
import importlib
import logging
import os
import sys
from collections.abc import Sequence

from thermoledger.cli.help import COMMANDS, Formatter, examples, overview
from thermoledger.model.errors import ThermoledgerError

# For these, what follows `--` is a command of the user's own.
_RUN_A_COMMAND = "tune", "accept"
EXIT_REFUSED = 1
EXIT_INTERRUPTED = 130


class _ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"thermoledger {version('thermoledger')}")
        parser.exit()


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="thermoledger",
        usage="%(prog)s COMMAND [options]",
        description="Keeps each GPU's thermal history and acts on it.",
        epilog=overview(),
        formatter_class=Formatter,
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version")
    commands = parser.add_subparsers(
        prog=parser.prog, metavar="COMMAND", required=True, help=argparse.SUPPRESS
    )
    for name, (purpose, _) in COMMANDS.items():
        # Abbreviations would break as soon as a release adds a flag with the same start.
        command = commands.add_parser(
            name, description=purpose, allow_abbrev=False, formatter_class=Formatter
        )
        if name == chosen:
            module_name = "import_logs" if name == "import" else name
            module = importlib.import_module(f"thermoledger.cli.commands.{module_name}")
            module.add_arguments(command)
            command.epilog = "\n\n".join(filter(None, (command.epilog, examples(name))))
            command.set_defaults(run=module.run)
    return parser


def _parser_for_process(chosen: str) -> argparse.ArgumentParser:
    """Modules last as long as the process, so looking for garbage in them only slows it."""
    gc.disable()
    try:
        return _parser(chosen)
    finally:
        gc.freeze()
        gc.enable()


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    # The matrices here are tiny, and idle BLAS threads spin on cores that inference needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("thermoledger").setLevel(logging.INFO)
    given = argparse.Namespace()
    if words[0] in _RUN_A_COMMAND:
        end = [*words, "--"].index("--")
        words, given.command = words[:end], words[end + 1 :]
    try:
        args = (_parser_for_process if argv is None else _parser)(words[0]).parse_args(words, given)
        status: int = args.run(args)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader, such as `head`, has gone. This keeps the exit's own flush quiet.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_REFUSED
    except (ThermoledgerError, OSError) as error:
        print(f"thermoledger: {error}", file=sys.stderr)
        return EXIT_REFUSED
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
