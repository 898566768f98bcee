"""Which requests are passed on, which the router answers itself, and who may send them."""

import hmac
import re
from urllib.parse import unquote

import msgspec

from thermoledger.net.listen import read_token
from thermoledger.router.gating.exchange import GatedExchange
from thermoledger.router.gating.feeders import Feeders
from thermoledger.router.proxy.client import Client
from thermoledger.router.proxy.dispatch import Dispatcher
from thermoledger.router.proxy.exchange import Exchange
from thermoledger.router.proxy.refusals import Refusal, own_reply
from thermoledger.router.telemetry.metrics import CONTENT_TYPE, RouterMetrics
from thermoledger.router.wire.request_reader import CREDENTIALS, Request

# Engines also have routes that pause them or load code. Those must stay out of a client's reach.
PASSED_ON = frozenset(
    b"/v1/" + name
    for name in (
        b"chat/completions",
        b"completions",
        b"embeddings",
        b"responses",
        b"responses/input_tokens",
        b"moderations",
        b"rerank",
        b"score",
        b"audio/speech",
        b"audio/transcriptions",
        b"audio/translations",
        b"images/generations",
        b"images/edits",
        b"messages",
        b"messages/count_tokens",
    )
)
_OWN = re.compile(rb"/healthz|/metrics|/v1/models(/.+)?")


class Routes:
    metrics: RouterMetrics

    def __init__(self, dispatcher: Dispatcher, feeders: Feeders, token: str | None) -> None:
        self._feeders = feeders
        self._dispatcher = dispatcher
        self._token = token.encode() if token else None

    def admit(self, request: Request) -> None:
        path = request.target.partition(b"?")[0]
        if self._token and path != b"/healthz":
            self._check_token(request, path, self._token)
        if path in PASSED_ON:
            methods = (b"POST", b"OPTIONS")
        elif _OWN.fullmatch(path):
            methods = (b"GET", b"HEAD")
        else:
            raise Refusal(404, "unknown_route", f"No route {path[:200].decode('latin-1')}.")
        if request.method not in methods:
            allowed = b", ".join(methods)
            message = f"This route takes {allowed.decode()}."
            raise Refusal(405, "wrong_method", message, b"Allow: %b\r\n" % allowed)

    def _check_token(self, request: Request, path: bytes, token: bytes) -> None:
        scheme, _, bearer = request.noted.get(b"authorization", b"").partition(b" ")
        given = (bearer.strip() * (scheme.lower() == b"bearer"), request.noted.get(b"x-api-key"))
        accepted = [token]
        if path == b"/metrics" and (reader := read_token()):
            accepted.append(reader.encode())
        if not any(hmac.compare_digest(key, each) for key in given if key for each in accepted):
            message = "Give the router's token as the API key."
            raise Refusal(401, "invalid_api_key", message, b"WWW-Authenticate: Bearer\r\n")

    def handle(self, client: Client, request: Request) -> None:
        if request.method in (b"GET", b"HEAD"):
            client.reply(request, *self._answer(request.target.partition(b"?")[0]))
            return
        if self._token:  # The router's token is no business of a backend's.
            request.noted = {k: v for k, v in request.noted.items() if k not in CREDENTIALS}
        if len(request.body) > self._feeders.short_body_bytes:
            exchange: Exchange = GatedExchange(self._dispatcher, client, request, self._feeders)
        else:
            exchange = Exchange(self._dispatcher, client, request)
        client.running = exchange
        self._dispatcher.submit(exchange)

    def _answer(self, path: bytes) -> tuple[bytes, bytes]:
        if path == b"/metrics":
            return own_reply(200, self.metrics.render(), CONTENT_TYPE)
        fleet = self._dispatcher.fleet
        answer: dict[str, object]
        if path == b"/healthz":
            # Restarting the router would not bring a backend up, so it is healthy without any.
            up = sum(backend.healthy for backend in fleet.backends.values())
            answer = {"status": "ok", "backends": len(fleet.backends), "backends_up": up}
        elif path == b"/v1/models":
            answer = {"object": "list", "data": list(map(self._model, fleet.catalogue.models))}
        else:
            answer = self._model(unquote(path.removeprefix(b"/v1/models/")))
        return own_reply(200, msgspec.json.encode(answer))

    def _model(self, name: str) -> dict[str, object]:
        catalogue = self._dispatcher.fleet.catalogue
        if name not in catalogue.models:
            raise catalogue.not_found(name)
        usual = {"object": "model", "created": 0, "owned_by": "unknown"}
        return usual | catalogue.models[name] | {"id": name}
