"""`thermoledger demo`"""

import argparse
import asyncio
import contextlib
import json
import logging
import os
import signal
import sys
import tempfile
import time
from contextlib import AbstractAsyncContextManager
from pathlib import Path

import uvloop

from thermoledger.demo.engines import MODEL
from thermoledger.demo.past import DAYS, GPUS_PER_HOST, HOSTS, write_past
from thermoledger.demo.running import running_demo
from thermoledger.ledger.ledger import open_ledger
from thermoledger.model.errors import ThermoledgerError
from thermoledger.net.listen import TOKEN_VARIABLE, parse_listen, read_token, write_token
from thermoledger.router.app import CLIENT_TOKEN_VARIABLE
from thermoledger.server.access import Tokens
from thermoledger.server.running import listening_socket
from thermoledger.server.settings import ServeSettings

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_NARRATORS = ("thermoledger.ledger.records.cooldowns", "thermoledger.guard.reporting.events")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--listen", metavar="HOST:PORT", default=ServeSettings().listen, help="default: %(default)s"
    )


def run(args: argparse.Namespace) -> int:
    tokens = Tokens(write_token(), read_token())
    if tokens.read and not tokens.write:
        raise ThermoledgerError(f"the demo's guards and router write, so set {TOKEN_VARIABLE} too")
    address = parse_listen(args.listen, has_token=bool(tokens.write))
    # The demo's router is on loopback, and the printed curl line should work as it stands.
    os.environ.pop(CLIENT_TOKEN_VARIABLE, None)
    logging.getLogger("thermoledger").setLevel(logging.WARNING)
    for name in _NARRATORS:
        logging.getLogger(name).setLevel(logging.INFO)
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: sys.exit(0))  # by way of removing the store
    with contextlib.ExitStack() as stack:
        try:
            listener = stack.enter_context(listening_socket(address))
        except ThermoledgerError as error:
            raise ThermoledgerError(f"{error}; choose another with --listen") from None
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="thermoledger-demo-")))
        ledger = stack.enter_context(open_ledger(folder))
        print(f"Simulating {DAYS} days of a rack's history…", file=sys.stderr)
        gpus = write_past(ledger, folder, time.time())
        uvloop.run(_show(running_demo(ledger, gpus, folder, listener, tokens)))
    return 0


async def _show(demo: AbstractAsyncContextManager[tuple[str, str]]) -> None:
    stop = asyncio.Event()
    for number in _STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with demo as (dashboard_url, router_url):
        print(_welcome(dashboard_url, router_url), flush=True)
        await stop.wait()


def _welcome(dashboard_url: str, router_url: str) -> str:
    body = json.dumps({"model": MODEL, "messages": [{"role": "user", "content": "Hello"}]})
    return f"""
Dashboard: {dashboard_url}

The {len(HOSTS) * GPUS_PER_HOST} GPUs and their traffic are simulated. The server, guards and \
router are the real ones.
To see where the router sends a request, and why:

  curl -i {router_url}/v1/chat/completions -H 'Content-Type: application/json' -d '{body}'

Ctrl-C stops the demo and deletes its ledger.
"""
