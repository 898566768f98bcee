"""The guard's flags, which `install` also takes and passes on."""

import argparse
import logging
from typing import Any

from thermoledger.cli.options.common import add_config, add_sources
from thermoledger.control.guard.profiles import PROFILES
from thermoledger.control.guard.settings import AUTOMATIC
from thermoledger.guard.settings import GuardSettings
from thermoledger.model.settings import SettingsFile

# By group: flag, key in [guard], type, metavar, help. A list is a repeatable flag.
_FLAGS: dict[str, tuple[tuple[str, str, type, str, str], ...]] = {
    "when to act": (
        ("--profile", "profile", str, "NAME", f"{AUTOMATIC} (default), {', '.join(PROFILES)}"),
        ("--warn", "warn_c", float, "C", "the GPU's warning level; with no GPU, the board's"),
        ("--critical", "critical_c", float, "C", "the critical level of the same sensor"),
        ("--hold", "hold_s", float, "S", "how long it must stay cool before recovery (default 60)"),
        ("--peer", "peers", list, "URL", "the guard of a box that serves the same model"),
        ("--interval", "interval_s", float, "S", "seconds between polls (default 1)"),
    ),
    "what to do (any of these arms the guard; CMD runs without a shell)": (
        (
            "--engine",
            "engines",
            list,
            "KIND:NAME",
            "keep docker:, podman: or systemd:NAME off if hot",
        ),
        ("--on-warn", "on_warn", str, "CMD", "run on reaching warning"),
        ("--on-critical", "on_critical", str, "CMD", "run on reaching critical"),
        ("--on-blind", "on_blind", str, "CMD", "run when there is no usable telemetry"),
        ("--on-recover", "on_recover", str, "CMD", "run once when an episode ends"),
        ("--stop-unit", "stop_units", list, "UNIT", "stop at critical, start again on recovery"),
        ("--webhook", "webhook", list, "URL", "POST JSON at every rung; repeatable"),
        ("--ceiling", "ceiling_c", float, "C", "govern the clock to keep every sensor under this"),
        ("--max-clock", "max_clock_mhz", int, "MHZ", "a fixed clock cap"),
        ("--max-power", "max_power_w", float, "W", "a fixed power limit"),
        ("--cpu-cap", "cpu_cap_mhz", int, "MHZ", "cap the CPU at warning, or if it is the heat"),
    ),
    "whom to tell": (
        ("--notify", "notify", list, "URL", "send notices to this Apprise address; repeatable"),
        ("--heartbeat", "heartbeat", str, "URL", "call this URL every minute while it polls"),
        ("--listen", "listen", str, "HOST:PORT", "serve state and metrics, as at 127.0.0.1:9471"),
        ("--ledger", "ledger", str, "URL", "report events to this `thermoledger serve`"),
        ("--publish-zone", "publish_zone", str, "DIR", "keep a thermal zone for TF_HEAT_ROOT here"),
    ),
}
_ALL = [flag for group in _FLAGS.values() for flag in group]

log = logging.getLogger(__name__)


class _Last(argparse.Action):
    """Keeps the last value of a flag that takes one, and says so."""

    def __call__(self, _parser: object, args: argparse.Namespace, value: object, *_: Any) -> None:
        if getattr(args, self.dest) not in (None, value):
            log.warning("%s takes one value, so only the last is used", self.option_strings[0])
        setattr(args, self.dest, value)


def add_guard_options(parser: argparse.ArgumentParser) -> None:
    add_sources(parser)
    add_config(parser)
    for title, flags in _FLAGS.items():
        group = parser.add_argument_group(title)
        for flag, _, kind, metavar, purpose in flags:
            how: dict[str, Any] = (
                {"action": "append"} if kind is list else {"type": kind, "action": _Last}
            )
            group.add_argument(flag, metavar=metavar, help=purpose, **how)


def guard_settings(args: argparse.Namespace, file: SettingsFile) -> GuardSettings:
    flags = {key: _value(args, flag) for flag, key, *_ in _ALL}
    return file.section("guard", GuardSettings, sources=args.source, **flags)


def given_flags(args: argparse.Namespace) -> list[str]:
    """The flags of the three groups, as they would be typed again."""
    words = []
    for flag, *_ in _ALL:
        value = _value(args, flag)
        for each in value if isinstance(value, list) else [] if value is None else [value]:
            words.append(f"{flag}={each:.15g}" if isinstance(each, float) else f"{flag}={each}")
    return words


def _value(args: argparse.Namespace, flag: str) -> object:
    return getattr(args, flag.removeprefix("--").replace("-", "_"))
