"""Putting the server together."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi_offline import FastAPIOffline

from thermoledger.ledger.ledger import Ledger, UnknownDeviceError
from thermoledger.ledger.recording.recorder import Recorder
from thermoledger.ledger.state_dir import open_spool, server_name
from thermoledger.model.errors import ThermoledgerError, UnknownRecordError
from thermoledger.model.settings import SettingsFile
from thermoledger.server.access import AccessControl, Tokens
from thermoledger.server.collection.sampling import Sampler
from thermoledger.server.context import Context
from thermoledger.server.features import FEATURES
from thermoledger.server.responses import json_response
from thermoledger.server.settings import ServeSettings
from thermoledger.server.state.fleet import Fleet
from thermoledger.server.state.guards import Guards
from thermoledger.server.state.incidents import Incidents
from thermoledger.server.state.upkeep import save_if_possible
from thermoledger.sources.base import Source
from thermoledger.store.database import StoreError

# The first answers should show stored history, but a large fleet's must not hold up the start.
_READY_TIMEOUT_S = 5.0
_FINAL_FOLD_S = 5.0
_STATUS_OF_ERROR: dict[type, int] = {
    UnknownDeviceError: 404,
    UnknownRecordError: 404,
    StoreError: 503,
}


def new_context(
    file: SettingsFile,
    settings: ServeSettings,
    ledger: Ledger,
    sources: Sequence[Source],
    state_dir: Path | None = None,
) -> Context:
    if state_dir and ledger.database.shared:
        recorder = Recorder(ledger, server_name(state_dir), open_spool(state_dir))
    else:
        recorder = Recorder(ledger)
    sampler = Sampler(sources, recorder, settings)
    fleet = Fleet(ledger, recorder, state_dir)
    incidents, guards = Incidents(ledger, fleet), Guards(file, settings, sources)
    return Context(file, settings, ledger, recorder, sampler, fleet, incidents, guards)


def new_app(context: Context, tokens: Tokens) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            stack.callback(_save, context)
            await stack.enter_async_context(context.sampler.running())
            context.jobs.start()
            stack.push_async_callback(asyncio.to_thread, context.jobs.stop)
            await asyncio.to_thread(context.fleet.ready.wait, _READY_TIMEOUT_S)
            for service in context.services:
                await stack.enter_async_context(service)
            yield

    app: FastAPI = FastAPIOffline(
        title="thermoledger", version=version("thermoledger"), lifespan=lifespan, redoc_url=None
    )
    app.add_middleware(AccessControl, tokens=tokens)
    app.add_exception_handler(ThermoledgerError, _refuse)
    for install in FEATURES:
        install(app, context)
    _document_tokens(app)
    return app


def _save(context: Context) -> None:
    """What is not folded in time stays in the journal."""
    context.recorder.flush()
    save_if_possible(context.fleet)
    deadline_s = time.monotonic() + _FINAL_FOLD_S
    context.recorder.fold(lambda _: time.monotonic() < deadline_s)


def _refuse(_: Request, error: Exception) -> Response:
    return json_response({"detail": str(error)}, _STATUS_OF_ERROR.get(type(error), 422))


def _document_tokens(app: FastAPI) -> None:
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        schema = generate()
        bearer = {"token": {"type": "http", "scheme": "bearer"}}
        schema.setdefault("components", {})["securitySchemes"] = bearer
        schema["security"] = [{}, {"token": []}]
        return schema

    app.openapi = openapi  # type: ignore[method-assign]
