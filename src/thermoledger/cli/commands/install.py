"""`thermoledger install`."""

import argparse
import logging
import os
import re
import shutil
import time
from pathlib import Path

from thermoledger.actuators.actions.command import Command
from thermoledger.cli.options.guard import add_guard_options, given_flags, guard_settings
from thermoledger.control.guard.sensors import SensorWatch
from thermoledger.guard.acting.restore import restore
from thermoledger.guard.reporting import plan
from thermoledger.guard.sampler import FIRST_LOCAL_READ_S, Sampler
from thermoledger.guard.settings import GuardSettings
from thermoledger.guard.systemd import manager, units
from thermoledger.model.errors import ThermoledgerError, cause_of
from thermoledger.model.settings import SettingsFile, default_state_dir
from thermoledger.model.text import printable
from thermoledger.net.listen import (
    READ_TOKEN_VARIABLE,
    TOKEN_VARIABLE,
    any_token,
    is_loopback,
    parse_listen,
)
from thermoledger.notices.delivery import check_addresses
from thermoledger.sources.registry import open_sources

SYSTEM_STATE_DIR = Path("/var/lib/thermoledger")
GUARD_ADDRESS = "127.0.0.1:9471"
SERVER_URL = "http://127.0.0.1:9470"
# Of the guard's flags, those that `serve` has too.
SERVER_FLAGS = ("--listen=", "--interval=", "--notify=", "--heartbeat=")

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "As root it writes system units, and otherwise the user's own."
    parser.add_argument("--only", choices=("guard", "serve"), help="write just this unit")
    keeping = parser.add_mutually_exclusive_group()
    keeping.add_argument(
        "--amend", action="store_true", help="keep the installed guard's other flags"
    )
    keeping.add_argument(
        "--upgrade",
        action="store_true",
        help="move the installed units to this version, with their flags and any episode",
    )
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
    folder = args.unit_dir or units.default_unit_dir()
    before = units.installed(folder)
    if args.publish_zone:
        args.publish_zone = os.path.abspath(args.publish_zone)
    if args.upgrade:
        texts = _upgraded_texts(args, before)
    elif args.amend and units.GUARD_UNIT in before:
        texts = _amended_texts(args, before[units.GUARD_UNIT])
    else:
        texts = _new_texts(args)
    for name in texts:
        if os.path.lexists(folder / name) and name not in before:
            raise ThermoledgerError(
                f"{folder / name} was not written by thermoledger; move it away"
            )
    manager.write_units(folder, texts)
    for name in texts:
        print(f"Wrote {folder / name}")
    if args.unit_dir or not texts:
        return 0
    if args.start or args.upgrade:
        _start(folder, texts, before, enable=args.start)
    else:
        print("Nothing has changed yet. Repeat this with --start, or run:")
        for words in (["daemon-reload"], ["enable", *texts], ["restart", *texts]):
            print("  systemctl" if units.is_system() else "  systemctl --user", *words)
    manager.warn_unless_lingering()
    return 0


def _new_texts(args: argparse.Namespace) -> dict[str, str]:
    file = SettingsFile(args.config)
    flags = given_flags(args) if args.only == "serve" else []
    if unused := [flag for flag in flags if not flag.startswith(SERVER_FLAGS)]:
        name = unused[0].partition("=")[0]
        raise ThermoledgerError(f"{name} is for the guard, which --only serve leaves out")
    settings = _checked_settings(args, file)
    if args.only != "serve":
        print(*plan.describe(settings), sep="\n")
    elif not args.unit_dir:
        check_addresses(args.notify or ())
    if args.notify or args.heartbeat:
        log.info("Other users can read a unit's flags. To hide an address, put it in --config.")
    return _unit_texts(args, settings, file)


def _upgraded_texts(args: argparse.Namespace, before: dict[str, str]) -> dict[str, str]:
    """The installed units as this version writes them, where that differs."""
    if given_flags(args) or args.source or args.state_dir or args.only:
        raise ThermoledgerError("--upgrade keeps the units' flags; to change them, use --start")
    system, texts = units.is_system(), {}
    if text := before.get(units.GUARD_UNIT):
        flags = _flags_without(text, {"--state-dir"})
        upgraded = units.guard_unit(flags, units.state_dir_of(text), system=system)
        if upgraded != text:
            _settings_of(flags, args)
        texts[units.GUARD_UNIT] = upgraded
    if text := before.get(units.SERVER_UNIT):
        flags, user = units.flags_of(text), units.user_of(text)
        if units.GUARD_UNIT in before and not any(f.startswith("--guard=") for f in flags):
            flags += _link_to(units.flags_of(before[units.GUARD_UNIT]))
        texts[units.SERVER_UNIT] = units.server_unit(flags, system=system, user=user)
    return {name: text for name, text in texts.items() if text != before[name]}


def _amended_texts(args: argparse.Namespace, text: str) -> dict[str, str]:
    if args.source or args.state_dir or args.only:
        raise ThermoledgerError("--amend changes no --source, --state-dir or --only; leave it out")
    given = given_flags(args) + ([f"--config={args.config.absolute()}"] if args.config else [])
    flags = _flags_without(text, {"--state-dir", *(flag.partition("=")[0] for flag in given)})
    flags += given
    print(*plan.describe(_settings_of(flags, args)), sep="\n")
    amended = units.guard_unit(flags, units.state_dir_of(text), system=units.is_system())
    return {units.GUARD_UNIT: amended}


def _flags_without(text: str, names: set[str]) -> list[str]:
    return [flag for flag in units.flags_of(text) if flag.partition("=")[0] not in names]


def _settings_of(flags: list[str], args: argparse.Namespace) -> GuardSettings:
    """Those that a unit's flags give, checked."""
    parser = argparse.ArgumentParser(prog=units.GUARD_UNIT)
    add_arguments(parser)
    kept = parser.parse_args(flags, argparse.Namespace(unit_dir=args.unit_dir))
    return _checked_settings(kept, SettingsFile(kept.config))


def _link_to(guard_flags: list[str]) -> list[str]:
    """The flag with which the server shows the state of a guard that reports to it."""
    if f"--ledger={SERVER_URL}" not in guard_flags:
        return []
    listens = (flag for flag in guard_flags if flag.startswith("--listen="))
    return [flag.replace("--listen=", "--guard=http://") for flag in listens]


def _start(folder: Path, texts: dict[str, str], before: dict[str, str], *, enable: bool) -> None:
    """Without `enable`, only what runs is restarted. If a unit fails, the old ones go back."""
    restarted = []
    try:
        manager.call("daemon-reload")
        if enable:
            manager.call("enable", *texts)
        for name, text in texts.items():
            if enable or manager.is_running(name):
                restarted.append(name)
                if name == units.GUARD_UNIT and name in before:
                    _leave_old_state(before[name], text)
                manager.restart(name, text)
    except ThermoledgerError as error:
        old = {name: before[name] for name in texts if name in before}
        hint = f"{cause_of(error)}. `journalctl -u 'thermoledger-*'` may say why."
        if not old:
            raise ThermoledgerError(hint) from None
        log.error("%s", hint)
        manager.write_units(folder, old)
        manager.call("daemon-reload")
        for name in filter(old.__contains__, restarted):
            manager.restart(name, old[name])
        raise ThermoledgerError("the new units did not start, so the old ones are back") from None
    if restarted:
        print(f"Started {' and '.join(restarted)}")


def _leave_old_state(old_text: str, new_text: str) -> None:
    """A guard with another state directory cannot see the old episode, so that one is undone."""
    try:
        old_dir = units.state_dir_of(old_text)
    except ThermoledgerError:  # It was edited by hand, and is being replaced.
        return
    if old_dir.resolve() != units.state_dir_of(new_text).resolve():
        manager.call("stop", units.GUARD_UNIT)
        restore(old_dir, everything=True)


def _checked_settings(args: argparse.Namespace, file: SettingsFile) -> GuardSettings:
    # Units for another folder may be meant for another machine.
    is_for_here = not args.unit_dir
    variables = manager.load_environment() if is_for_here else set()
    settings = guard_settings(args, file)
    _check(settings, file)
    if settings.listen:
        address = parse_listen(settings.listen, has_token=bool(any_token()))
        lacks_token = is_for_here and variables.isdisjoint((TOKEN_VARIABLE, READ_TOKEN_VARIABLE))
        if lacks_token and not is_loopback(address.host):
            where = units.environment_file()
            log.warning("A service does not see this shell's token: put it in %s", where)
    if is_for_here and args.only != "serve":
        for line in _check_machine(settings, file):
            print(line)
    return settings


def _check(settings: GuardSettings, file: SettingsFile) -> None:
    """Refuses now what would otherwise fail out of sight, in the service's log."""
    if settings.sources:
        open_sources(settings.sources, file)
    commands = [action for action in settings.rung_actions() if isinstance(action, Command)]
    for program in (program for command in commands for program in command.programs()):
        is_relative = "/" in program and not os.path.isabs(program)
        if is_relative or not shutil.which(program, path=units.SERVICE_PATH):
            raise ThermoledgerError(f"a service would not find {program!r}; give its whole path")


def _check_machine(settings: GuardSettings, file: SettingsFile) -> list[str]:
    """The bands in words. A mistake must not replace a unit that works."""
    settings.check_actions()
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
    texts = {}
    if args.only != "serve":
        flags = [*shared, *given_flags(args)]
        if not settings.listen:
            flags.append(f"--listen={GUARD_ADDRESS}")
        if not (settings.ledger or args.only or file.has("serve")):
            flags.append(f"--ledger={SERVER_URL}")
        texts[units.GUARD_UNIT] = units.guard_unit(flags, state_dir.absolute(), system=system)
    if args.only == "serve":
        shared += given_flags(args)
    else:  # Not the heartbeat: the server's calls would hide the guard's silence.
        shared += [f"--notify={url}" for url in args.notify or ()]
    if not (args.only or file.has("serve")):
        address = parse_listen(settings.listen or GUARD_ADDRESS, has_token=True)
        shared.append(f"--guard=http://{address}")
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
