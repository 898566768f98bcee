"""`thermoledger install`."""

import argparse
import logging
import os
import re
import shutil
import time
from pathlib import Path

from thermoledger.actuators.actions.command import Command
from thermoledger.actuators.actions.stop_unit import StopUnit
from thermoledger.actuators.system.systemctl import systemctl
from thermoledger.cli.options.guard import add_guard_options, given_flags, guard_settings
from thermoledger.control.guard.sensors import SensorWatch
from thermoledger.guard.reporting import plan
from thermoledger.guard.sampler import FIRST_LOCAL_READ_S, Sampler
from thermoledger.guard.settings import GuardSettings
from thermoledger.guard.systemd import units
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.settings import SettingsFile, default_state_dir
from thermoledger.model.text import printable
from thermoledger.net.listen import parse_listen, read_token, write_token
from thermoledger.sources.registry import open_sources

SYSTEM_STATE_DIR = Path("/var/lib/thermoledger")
GUARD_ADDRESS = "127.0.0.1:9471"
SERVER_URL = "http://127.0.0.1:9470"
START_TIMEOUT_S = 120.0

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "As root it writes system units, and otherwise the user's own."
    parser.add_argument("--only", choices=("guard", "serve"), help="write just this unit")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--start", action="store_true", help="also enable and (re)start the units")
    where.add_argument(
        "--unit-dir", type=Path, metavar="DIR", help="write here instead of systemd's folder"
    )
    parser.add_argument(
        "--state-dir", type=Path, metavar="DIR", help=f"default for root: {SYSTEM_STATE_DIR}"
    )
    add_guard_options(parser)


def run(args: argparse.Namespace) -> int:
    file = SettingsFile(args.config)
    settings = guard_settings(args, file)
    _check(settings, file)
    # Units for another folder may be meant for another machine.
    is_for_here = args.only != "serve" and not args.unit_dir
    bands = _check_machine(settings, file) if is_for_here else []
    texts = _unit_texts(args, settings, file)
    folder = args.unit_dir or units.default_unit_dir()
    for name in texts:
        if os.path.lexists(folder / name) and not units.is_ours(folder / name):
            raise ThermoledgerError(
                f"{folder / name} was not written by thermoledger; move it away"
            )
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        draft = folder / f".{name}.draft"
        draft.write_text(text, encoding="utf-8", errors="surrogateescape")
        draft.replace(folder / name)
        print(f"Wrote {folder / name}")
    if units.GUARD_UNIT in texts:
        print(*bands, *plan.describe(settings), sep="\n")
    steps = (["daemon-reload"], ["enable", *texts], ["restart", *texts])
    if args.start:
        for words in steps:
            systemctl(*words, timeout_s=START_TIMEOUT_S, user=not units.is_system())
        print(f"Started {' and '.join(texts)}")
    elif not args.unit_dir:
        print("Nothing is running yet. Repeat this with --start, or run:")
        for words in steps:
            print("  systemctl" if units.is_system() else "  systemctl --user", *words)
    return 0


def _check(settings: GuardSettings, file: SettingsFile) -> None:
    """Refuse now what would otherwise fail out of sight, in the service's log."""
    if settings.sources:
        open_sources(settings.sources, file)
    if settings.listen:
        parse_listen(settings.listen, has_token=bool(write_token() or read_token()))
    commands = [action for action in settings.rung_actions() if isinstance(action, Command)]
    for program in (program for command in commands for program in command.programs()):
        is_relative = "/" in program and not os.path.isabs(program)
        if is_relative or not shutil.which(program, path=units.SERVICE_PATH):
            raise ThermoledgerError(f"a service would not find {program!r}; give its whole path")


def _check_machine(settings: GuardSettings, file: SettingsFile) -> list[str]:
    """The bands in words. A mistake must not replace a unit that works."""
    for action in settings.rung_actions():
        if isinstance(action, StopUnit):
            action.check()
    sensors, sampler = SensorWatch(settings), Sampler(open_sources(settings.sources, file), 0)
    try:
        sensors.observe(time.monotonic(), sampler.poll(FIRST_LOCAL_READ_S))
    finally:
        sampler.close()
    sensors.check()
    if not sensors.sensor_count:
        log.warning("No sensor answers, so the guard cannot work yet; see `thermoledger doctor`")
        return []
    return [printable(line) for line in sensors.describe()]


def _unit_texts(
    args: argparse.Namespace, settings: GuardSettings, file: SettingsFile
) -> dict[str, str]:
    system = units.is_system()
    state_dir = args.state_dir or (SYSTEM_STATE_DIR if system else default_state_dir())
    shared = [f"--source={_absolute(spec)}" for spec in args.source or ()]
    if args.config:
        shared.append(f"--config={args.config.absolute()}")
    if args.publish_zone:
        args.publish_zone = os.path.abspath(args.publish_zone)
    texts = {}
    if args.only != "serve":
        flags = [*shared, *given_flags(args)]
        if not settings.listen:
            flags.append(f"--listen={GUARD_ADDRESS}")
        if not (settings.ledger or args.only or file.has("serve")):
            flags.append(f"--ledger={SERVER_URL}")
        texts[units.GUARD_UNIT] = units.guard_unit(flags, state_dir.absolute(), system=system)
    if args.only != "guard":
        # The server needs no privilege. As the user behind sudo, it keeps its ledger where that
        # user's `thermoledger status` looks.
        user = os.environ.get("SUDO_USER", "") if system and not args.state_dir else ""
        if user == "root" or not re.fullmatch(r"[A-Za-z_][\w.-]*", user, re.ASCII):
            user, shared = "", [*shared, f"--state-dir={state_dir.absolute()}"]
        texts[units.SERVER_UNIT] = units.server_unit(shared, system=system, user=user)
    return texts


def _absolute(spec: str) -> str:
    for prefix in ("sysfs:", "scrape:@"):
        if spec.startswith(prefix):
            return prefix + str(Path(spec.removeprefix(prefix)).expanduser().absolute())
    return spec
