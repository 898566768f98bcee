"""The shipped server, guards and router, wired to the simulated rack in one process."""

import asyncio
import contextlib
import socket
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from pathlib import Path

from thermoledger.actuators.actions.request import Request
from thermoledger.control.guard.settings import BandSettings
from thermoledger.demo.ceilings import hold_ceiling
from thermoledger.demo.clients import BATCH_S, run_batch_job, send_traffic
from thermoledger.demo.engines import engine_path, serving_engines
from thermoledger.demo.past import DRYING_PASTE, FAILING_FAN, HOSTS, Aged
from thermoledger.demo.rack import Rack, Sensors
from thermoledger.guard.process import Guard
from thermoledger.guard.settings import GuardSettings
from thermoledger.ledger.ledger import Ledger
from thermoledger.model import channels
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.settings import SettingsFile
from thermoledger.net.listen import Address
from thermoledger.router.app import Router
from thermoledger.router.settings import BackendSettings, RouteSettings
from thermoledger.server.access import Tokens
from thermoledger.server.app import new_app, new_context
from thermoledger.server.context import Context
from thermoledger.server.running import new_server
from thermoledger.server.settings import ServeSettings

_ANY_PORT = "127.0.0.1:0"
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}
# Shorter and sooner than the defaults, so that a visitor sees whole episodes.
_SETTINGS = "[cooldown]\nduration_s = 120\nramp_s = 30\nmin_interval_s = 240\nheadroom_k = 10\n"
_GUARD_HOLD_S = 20.0
_GUARD_HYSTERESIS_K = 10.0  # more than its cap gains, so that an episode outlasts its cause
_REPORT_INTERVAL_S = 10.0
_BATCH_EVERY_S = 420.0
_WARN_C, _CRITICAL_C = 85.0, 92.0


@contextlib.asynccontextmanager
async def running_demo(
    ledger: Ledger, gpus: Sequence[Aged], folder: Path, listener: socket.socket, tokens: Tokens
) -> AsyncIterator[tuple[str, str]]:
    """Yields the dashboard's URL and the router's."""
    rack = Rack(gpus)
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        await enter(_in_background(rack.run()))
        await enter(_in_background(run_batch_job(rack, DRYING_PASTE, _BATCH_EVERY_S)))
        engines_url = await enter(serving_engines(rack))
        context = _context(rack, ledger, folder)
        ledger_url = await enter(_server(context, listener, tokens))
        guards = [await enter(_guard(rack, h, folder, engines_url, ledger_url)) for h in HOSTS]
        for url in guards:
            context.guards.watch(url)
        await enter(_in_background(hold_ceiling(rack, FAILING_FAN, folder / "ceiling", ledger_url)))
        await enter(_in_background(run_batch_job(rack, FAILING_FAN, BATCH_S)))
        backends = tuple(
            BackendSettings(url=engines_url + engine_path(rack, slot), devices=(gpu.device.id,))
            for slot, gpu in enumerate(gpus)
        )
        router = Router(
            RouteSettings(
                backends=backends,
                listen=_ANY_PORT,
                ledger=ledger_url,
                guards=tuple(guards),
                report_interval_s=_REPORT_INTERVAL_S,
                shutdown_timeout_s=0.1,
            )
        )
        await router.start()
        stack.push_async_callback(router.stop)
        router_url = f"http://{router.address}"
        await enter(_in_background(send_traffic(router_url, rack.scenario)))
        yield ledger_url, router_url


def _context(rack: Rack, ledger: Ledger, folder: Path) -> Context:
    path, settings = folder / "settings.toml", ServeSettings(interval_s=1.0)
    path.write_text(_SETTINGS, encoding="utf-8")
    return new_context(SettingsFile(path), settings, ledger, [Sensors(rack)])


@contextlib.asynccontextmanager
async def _server(context: Context, listener: socket.socket, tokens: Tokens) -> AsyncIterator[str]:
    app = new_app(context, tokens)
    app.state.simulated = True
    server = new_server(app, context.serving)
    host, port = listener.getsockname()[:2]

    def stop() -> None:
        server.should_exit = True

    async with _in_thread(lambda: server.run([listener]), stop) as thread:
        while not server.started:
            if not thread.is_alive():
                raise ThermoledgerError("the demo's server did not start")
            await asyncio.sleep(0.02)
        yield f"http://{Address(_LOOPBACK_OF.get(host, host), port)}"


@contextlib.asynccontextmanager
async def _guard(
    rack: Rack, host: str, folder: Path, engines_url: str, ledger_url: str
) -> AsyncIterator[str]:
    """It takes no lock on this machine's node, so a real guard can run beside it."""
    cap_url = f"{engines_url}/{host}/power-cap"
    settings = GuardSettings(
        warn_c=_WARN_C,
        critical_c=_CRITICAL_C,
        bands={
            channels.MEMORY: BandSettings(warn_c=95, critical_c=100),
            channels.HOTSPOT: BandSettings(warn_c=108, critical_c=115),
        },
        hysteresis_k=_GUARD_HYSTERESIS_K,
        hold_s=_GUARD_HOLD_S,
        actions=(Request(on="warning", method="PUT", url=cap_url, undo_method="DELETE"),),
        listen=_ANY_PORT,
        ledger=ledger_url,
    )
    guard = Guard(settings, [Sensors(rack, host)], folder / host, host=host)
    # Off the event loop, which must stay free to answer the guard's own requests.
    await asyncio.to_thread(guard.__enter__)
    try:
        async with _in_thread(guard.run, guard.stop):
            yield str(guard.url)
    finally:
        await asyncio.to_thread(guard.__exit__, None)


@contextlib.asynccontextmanager
async def _in_thread(
    work: Callable[[], object], stop: Callable[[], object]
) -> AsyncIterator[threading.Thread]:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    try:
        yield thread
    finally:
        stop()
        await asyncio.to_thread(thread.join)


@contextlib.asynccontextmanager
async def _in_background(work: Coroutine[None, None, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task
