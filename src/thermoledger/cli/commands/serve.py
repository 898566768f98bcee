"""`thermoledger serve`"""

import argparse
import contextlib
import gc
import logging
import resource
import signal
import sys

from thermoledger.cli.options.common import add_sources, positive_number
from thermoledger.cli.options.ledger import add_ledger_options, add_threshold, open_chosen_ledger
from thermoledger.ledger.state_dir import sole_server
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.settings import SettingsFile
from thermoledger.net.listen import Address, is_loopback, parse_listen, read_token, write_token
from thermoledger.notices.delivery import check_addresses
from thermoledger.server.access import Tokens
from thermoledger.server.app import new_app, new_context
from thermoledger.server.collection.discovery import discovers
from thermoledger.server.running import listening_socket, new_server
from thermoledger.server.settings import ServeSettings
from thermoledger.sources.registry import open_sources

log = logging.getLogger(__name__)

NO_SENSORS = (
    "no sensors were found on this machine (`thermoledger doctor` says why), so only stored "
    "history is served. To read a log: `thermoledger report FILE` or `thermoledger import FILE`. "
    "To follow an exporter: `--source scrape:URL`."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sources(parser)
    parser.add_argument(
        "--interval",
        type=positive_number,
        metavar="S",
        help="seconds between readings (default: 5; NVML and sysfs are read every 0.1 s)",
    )
    parser.add_argument(
        "--guard", action="append", metavar="URL", help="show this guard's state on the dashboard"
    )
    parser.add_argument("--listen", metavar="HOST:PORT", help="default: 127.0.0.1:9470")
    parser.add_argument(
        "--notify", action="append", metavar="URL", help="send notices to this Apprise address"
    )
    parser.add_argument("--heartbeat", metavar="URL", help="call this URL every minute")
    add_threshold(parser)
    add_ledger_options(parser)


def run(args: argparse.Namespace) -> int:
    file = SettingsFile(args.config)
    settings = file.section(
        "serve",
        ServeSettings,
        listen=args.listen,
        sources=args.source,
        guards=args.guard,
        interval_s=args.interval,
        notify=args.notify,
        heartbeat=args.heartbeat,
    )
    check_addresses(settings.notify)
    tokens = Tokens(write_token(), read_token())
    address = parse_listen(settings.listen, has_token=bool(tokens.write or tokens.read))
    # A pod would detect its node's sensors, and record them under its own name.
    only_discovered = discovers(file) and not settings.sources
    sources = [] if only_discovered else open_sources(settings.sources, file)
    _allow_a_connection_per_exporter()
    # A large fleet is millions of lasting objects, and each full collection would stall requests.
    gc.set_threshold(50_000, 20, 100)
    with (
        listening_socket(address) as listener,
        sole_server(args.state_dir),
        open_chosen_ledger(args, create=True) as ledger,
    ):
        context = new_context(file, settings, ledger, sources, args.state_dir)
        server = new_server(new_app(context, tokens), settings)
        bound = Address(address.host, listener.getsockname()[1])
        scheme = "https" if settings.tls_cert else "http"
        log.info("serving %s at %s://%s", ledger.database.name, scheme, bound)
        if not sources and not only_discovered:
            log.warning(NO_SENSORS)
        if not settings.tls_cert and not is_loopback(address.host):
            log.warning(
                "tokens cross the network in the clear; set tls_cert and tls_key in [serve]"
            )
        # uvicorn raises the signal again once it has stopped, and a clean stop should exit with 0.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        try:
            server.run([listener])
        finally:
            if lost := context.recorder.unsaved_readings:
                raise ThermoledgerError(
                    f"stopped with up to {lost:,} readings unsaved, and they are lost: "
                    f"{context.recorder.store_problem}"
                )
    return 0


def _allow_a_connection_per_exporter() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
