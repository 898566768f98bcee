"""HAProxy's agent check: it names a backend's GPUs, and is told that backend's weight.

The answer is only ever a percentage. `ready` or `up` would undo an operator's own drain, and
`drain` or `down` would stay in force if this process died.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator

import numpy as np

from thermoledger.control.cluster.balancer_weights import (
    FULL_PERCENT,
    Weight,
    lowered_weights,
    weight_event,
)
from thermoledger.control.cluster.settings import HaproxySettings
from thermoledger.control.placement.heat import DeviceHeat
from thermoledger.ledger.records import cluster_log
from thermoledger.model.errors import ThermoledgerError
from thermoledger.net.listen import has_bearer_token, parse_listen, read_token, write_token
from thermoledger.server.context import Context
from thermoledger.server.running import listening_socket
from thermoledger.server.state.placement_board import PlacementBoard
from thermoledger.store.database import StoreError

log = logging.getLogger(__name__)

PERIOD_S = 1.0
STALE_AFTER_S = 30.0
FORGET_AFTER_S = 60.0
READ_TIMEOUT_S = 2.0
MAX_LINE_BYTES = 4096
MAX_BACKENDS = 20_000
TOKEN_WORD = "token="


class Agent:
    def __init__(self, context: Context, board: PlacementBoard) -> None:
        self._settings = context.settings.section("haproxy", HaproxySettings)
        self._tokens = [token for token in (read_token(), write_token()) if token]
        try:
            address = parse_listen(self._settings.listen, has_token=bool(self._tokens))
        except ThermoledgerError as error:
            raise ThermoledgerError(f"[haproxy]: {str(error).removeprefix('--')}") from None
        self._socket = listening_socket(address)
        self._database = context.ledger.database
        self._board = board
        self._asked_s: dict[str, float] = {}  # by backend, which is known by its list of names
        self._weights: dict[str, Weight] = {}
        self._weighed_s = 0.0
        self._unknown_backends: set[str] = set()
        self._paused = self._refused = False

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        server = await asyncio.start_server(self._answer, sock=self._socket, limit=MAX_LINE_BYTES)
        async with server:
            yield

    def weigh(self) -> None:
        with contextlib.suppress(StoreError):  # weights need no store
            self._paused = cluster_log.EVERYWHERE in cluster_log.paused(self._database)
        for name, asked_s in self._asked_s.copy().items():
            if time.monotonic() - asked_s > FORGET_AFTER_S:
                del self._asked_s[name]
        backends = self._gpus_by_backend()
        unknown_backends = {backend for backend, own in backends.items() if not own}
        for backend in unknown_backends - self._unknown_backends:
            hint = self._board.names(self._board.heat()).hint(backend)
            log.warning("HAProxy asks about %r, which names no GPU or host; %s", backend, hint)
        before, share = self._weights, 0.0 if self._paused else self._settings.max_share
        self._weights = lowered_weights(backends, before.keys(), share)
        self._weighed_s, self._unknown_backends = time.monotonic(), unknown_backends
        changed = sorted(before.keys() ^ self._weights.keys())
        dry_run, now_s = self._settings.dry_run, time.time()
        events = [
            weight_event(b, self._weights.get(b), backends.get(b, ()), dry_run, now_s)
            for b in changed
        ]
        cluster_log.record(self._database, events)

    def _gpus_by_backend(self) -> dict[str, list[DeviceHeat]]:
        if not (asked := list(self._asked_s.copy())):
            return {}
        assessment = self._board.assessment()
        names, row_of = self._board.names(assessment.heat), assessment.heat.names.rows
        rows = {b: [row_of[g.id] for n in b.split(",") for g in names.exact_gpus(n)] for b in asked}
        wanted = sorted(set().union(*rows.values()))
        entries = dict(zip(wanted, assessment.entries(np.array(wanted, np.intp)), strict=True))
        return {backend: [entries[row] for row in own] for backend, own in rows.items()}

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, ValueError):
            async with asyncio.timeout(READ_TIMEOUT_S):
                line = await reader.readline()
            if (percent := self._percent(line.decode(errors="replace"))) is not None:
                writer.write(b"%d%%\n" % percent)

    def _percent(self, line: str) -> int | None:
        words = line.split()
        given = [word.removeprefix(TOKEN_WORD) for word in words if word.startswith(TOKEN_WORD)]
        if self._tokens and not any(
            has_bearer_token(f"Bearer {g}", t) for g in given[:1] for t in self._tokens
        ):
            if line and not self._refused:
                log.warning("an agent check lacks the token: start its line with token=TOKEN")
                self._refused = True
            return None
        names = ",".join(word for word in words if not word.startswith(TOKEN_WORD)).split(",")
        backend, now_s = ",".join(sorted(set(filter(None, names)))), time.monotonic()
        if backend and (backend in self._asked_s or len(self._asked_s) < MAX_BACKENDS):
            self._asked_s[backend] = now_s
        weight = self._weights.get(backend)
        if weight is None or self._settings.dry_run or now_s - self._weighed_s > STALE_AFTER_S:
            return FULL_PERCENT
        return weight.percent


def install(context: Context, board: PlacementBoard) -> None:
    if context.settings.has("haproxy"):
        agent = Agent(context, board)
        context.jobs.every(PERIOD_S, "haproxy", agent.weigh)
        context.services.append(agent.listening())
