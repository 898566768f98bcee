"""`thermoledger route`: a streaming reverse proxy that routes by load and heat."""

import argparse
import asyncio
import contextlib
import logging
import resource
import signal

import uvloop

from thermoledger.cli.options.common import add_config
from thermoledger.control.placement.settings import POLICIES, PlacementSettings
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.settings import SettingsFile
from thermoledger.router.app import Router
from thermoledger.router.backends.discovery import DiscoveringRouter, discovers
from thermoledger.router.settings import RouteSettings

SPARE_FILES = 1024

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--backend",
        action="append",
        metavar="URL=DEVICE_ID[,DEVICE_ID]",
        help="an inference server and its GPUs, by id, HOST/gpuN or host; repeatable",
    )
    parser.add_argument("--ledger", metavar="URL", help="where `thermoledger serve` listens")
    parser.add_argument(
        "--guard", action="append", metavar="URL", help="where a guard listens; repeatable"
    )
    parser.add_argument(
        "--gate",
        type=_bands,
        metavar="HIGH/LOW",
        help="hold llama-server's long prompts above HIGH °C until its guard reads LOW: 92/88",
    )
    parser.add_argument("--listen", metavar="HOST:PORT", help="default: 127.0.0.1:9472")
    parser.add_argument("--policy", choices=POLICIES, help="default: thermal")
    parser.add_argument(
        "--shadow",
        action="store_true",
        default=None,
        help="route by load alone, and record what the policy would have done",
    )
    add_config(parser)


def run(args: argparse.Namespace) -> int:
    settings, placement = _read_settings(args)
    _allow_open_files(settings)
    uvloop.run(_serve(args, settings, placement))
    return 0


def _bands(flag: str) -> dict[str, float]:
    try:
        high_c, low_c = map(float, flag.split("/"))
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{flag!r} is not two temperatures such as 92/88"
        ) from None
    return {"high_c": high_c, "low_c": low_c}


def _backend(flag: str) -> dict[str, object]:
    # A password may hold an equals sign, so the devices start after the credentials.
    credentials, at, rest = flag.rpartition("@")
    address, _, devices = rest.partition("=")
    ids = [device_id.strip() for device_id in devices.split(",")] if devices else []
    return {"url": credentials + at + address.strip(), "devices": ids}


def _read_settings(args: argparse.Namespace) -> tuple[RouteSettings, PlacementSettings]:
    file = SettingsFile(args.config)
    settings = file.section(
        "route",
        RouteSettings,
        backends=args.backend and list(map(_backend, args.backend)),
        ledger=args.ledger,
        guards=args.guard,
        gate=args.gate,
        listen=args.listen,
    )
    if not settings.backends and not discovers(file):
        raise ThermoledgerError("name a backend: --backend http://127.0.0.1:8000=DEVICE_ID")
    placement = file.section("placement", PlacementSettings, policy=args.policy, shadow=args.shadow)
    return settings, placement


def _allow_open_files(settings: RouteSettings) -> None:
    """Each request takes two files, and the usual soft limit is 1,024."""
    wanted = 2 * settings.max_connections + SPARE_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if allowed > soft:
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    if allowed < wanted:
        log.warning("max_connections needs %d open files, and the limit is %d", wanted, allowed)


async def _serve(
    args: argparse.Namespace, settings: RouteSettings, placement: PlacementSettings
) -> None:
    file = SettingsFile(args.config)
    router = (
        DiscoveringRouter(settings, placement, file)
        if discovers(file)
        else Router(settings, placement)
    )
    stop, hurry = asyncio.Event(), asyncio.Event()
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, lambda: (hurry if stop.is_set() else stop).set())
    loop.add_signal_handler(signal.SIGHUP, _reload, router, args)
    await router.start()
    mode = " in shadow mode" if placement.shadow else ""
    log.info("Routing%s on http://%s", mode, router.address)
    await stop.wait()
    log.info("Stopping once running requests finish; a second signal stops now")
    await router.stop(hurry)


def _reload(router: Router, args: argparse.Namespace) -> None:
    try:
        settings, placement = _read_settings(args)
        router.configure(settings, placement)
    except ThermoledgerError as error:
        log.error("Reload refused, so the settings stay as they were: %s", error)
    else:
        _allow_open_files(settings)
        log.info("Reloaded, with %d backends", len(router.settings.backends))
