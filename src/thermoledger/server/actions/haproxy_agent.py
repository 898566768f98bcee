"""HAProxy's agent check: it names a backend's GPUs, and is told that backend's weight.

The answer is only ever a percentage. `ready` or `up` would undo an operator's own drain, and
`drain` or `down` would stay in force if this process died.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator

from thermoledger.control.cluster.balancer_weights import (
    FULL_PERCENT,
    Weight,
    lowered_weights,
    weight_events,
)
from thermoledger.control.cluster.settings import HaproxySettings
from thermoledger.ledger.records import cluster_log
from thermoledger.model.errors import ThermoledgerError
from thermoledger.net.listen import has_bearer_token, parse_listen, read_token, write_token
from thermoledger.server.context import Context
from thermoledger.server.running import listening_socket
from thermoledger.server.state.backend_board import BackendBoard

log = logging.getLogger(__name__)

PERIOD_S = 1.0
STALE_AFTER_S = 30.0
FORGET_AFTER_S = 60.0
READ_TIMEOUT_S = 2.0
MAX_LINE_BYTES = 4096
MAX_BACKENDS = 20_000
TOKEN_WORD = "token="


class Agent:
    def __init__(self, context: Context, board: BackendBoard) -> None:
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
        self._refused = False

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        server = await asyncio.start_server(self._answer, sock=self._socket, limit=MAX_LINE_BYTES)
        async with server:
            yield

    def weigh(self) -> None:
        for name, asked_s in self._asked_s.copy().items():
            if time.monotonic() - asked_s > FORGET_AFTER_S:
                del self._asked_s[name]
        backends = {name: self._board.heat_of(name.split(",")) for name in self._asked_s.copy()}
        unknown_backends = {name for name, heat in backends.items() if not heat.device_ids}
        for name in unknown_backends - self._unknown_backends:
            hint = self._board.hint(name)
            log.warning("HAProxy asks about %r, which names no GPU or host; %s", name, hint)
        before, settings = self._weights, self._settings
        self._weights = after = lowered_weights(backends, before.keys(), settings.max_share)
        self._weighed_s, self._unknown_backends = time.monotonic(), unknown_backends
        events = weight_events("HAProxy", before, after, backends, settings.dry_run, time.time())
        cluster_log.record(self._database, events)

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


def install(context: Context, board: BackendBoard) -> None:
    if context.settings.has("haproxy"):
        agent = Agent(context, board)
        context.jobs.every(PERIOD_S, "haproxy", agent.weigh)
        context.services.append(agent.listening())
