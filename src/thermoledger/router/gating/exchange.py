"""A request whose prompt may be fed to its backend before it is sent."""

import asyncio

from thermoledger.control.placement.placer import Ticket
from thermoledger.router.backends.backend import Backend
from thermoledger.router.gating.feeder import Feeder
from thermoledger.router.gating.feeders import Feeders
from thermoledger.router.gating.llama_server import LlamaServer
from thermoledger.router.gating.prompts import splittable
from thermoledger.router.proxy.client import Client
from thermoledger.router.proxy.dispatch import Dispatcher
from thermoledger.router.proxy.exchange import Exchange
from thermoledger.router.wire.request_reader import Request
from thermoledger.router.wire.response_reader import ResponseReader


class GatedExchange(Exchange):
    def __init__(
        self, dispatcher: Dispatcher, client: Client, request: Request, feeders: Feeders
    ) -> None:
        super().__init__(dispatcher, client, request)
        self._feeders = feeders
        self._heat_wait_s: float | None = None

    def send(self, backend: Backend, ticket: Ticket, reason: bytes, model: str) -> None:
        request, feeder = self._request, self._feeders.by_backend.get(backend)
        path = request.target.partition(b"?")[0]
        if not (feeder and feeder.keeps_prefixes and (prompt := splittable(path, request.body))):
            super().send(backend, ticket, reason, model)
            return
        timeout_s = self._dispatcher.settings.connect_timeout_s
        server = LlamaServer(backend, prompt, request.noted, timeout_s)
        # A client that leaves cancels this task, and releases the ticket.
        self._backend, self._ticket = backend, ticket
        self._connecting = asyncio.create_task(self._feed(feeder, server, ticket, reason, model))

    async def _feed(
        self, feeder: Feeder, server: LlamaServer, ticket: Ticket, reason: bytes, model: str
    ) -> None:
        waited_s = await feeder.feed(server, self._request.body)
        self._connecting = None
        if waited_s is not None:
            self._heat_wait_s = (self._heat_wait_s or 0.0) + waited_s
            # A whole reply's time includes its prefill, which is now partly waiting.
            self._timed &= self.needs.streams
        # If the settings have changed, the new ones apply to this prompt too.
        send = self.send if feeder.retired else super().send
        send(self._backend, ticket, reason, model)

    def _begin_reply(self, reader: ResponseReader) -> bytes:
        if self._heat_wait_s is not None:
            reader.head += b"X-Thermoledger-Heat-Wait-S: %.2f\r\n" % self._heat_wait_s
        return super()._begin_reply(reader)
