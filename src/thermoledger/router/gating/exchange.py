"""A request whose prompt may be fed to its backend before it is sent."""

import asyncio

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

    def _reach_backend(self) -> None:
        backend, request = self._backend, self._request
        feeder = self._feeders.by_backend.get(backend)
        if not (feeder and feeder.keeps_prefixes) or not (
            prompt := splittable(request.target.partition(b"?")[0], request.body)
        ):
            super()._reach_backend()
            return
        timeout_s = self._dispatcher.settings.connect_timeout_s
        server = LlamaServer(backend, prompt, self._credential_lines(), timeout_s)
        # A client that leaves cancels this task.
        self._connecting = asyncio.create_task(self._feed(feeder, server))

    async def _feed(self, feeder: Feeder, server: LlamaServer) -> None:
        waited_s = await feeder.feed(server, self._request.body)
        self._connecting = None
        if waited_s is not None:
            self._heat_wait_s = (self._heat_wait_s or 0.0) + waited_s
            # A whole reply's time includes its prefill, which is now partly waiting.
            self._timed &= self.needs.streams
        if feeder.retired:  # The settings have changed, and the new ones apply to this prompt too.
            self._reach_backend()
        else:
            super()._reach_backend()

    def _begin_reply(self, reader: ResponseReader) -> bytes:
        if self._heat_wait_s is not None:
            reader.head += b"X-Thermoledger-Heat-Wait-S: %.2f\r\n" % self._heat_wait_s
        return super()._begin_reply(reader)
