"""One request's trip to a backend, and its reply's trip back."""

import asyncio
import logging
import ssl
import time

from thermoledger.control.placement import placer as placement
from thermoledger.router.backends.backend import Backend
from thermoledger.router.backends.upstream import Ending, Upstream
from thermoledger.router.proxy.client import Client
from thermoledger.router.proxy.dispatch import Dispatcher
from thermoledger.router.proxy.error_events import Fault, fault_in
from thermoledger.router.proxy.payload import describe
from thermoledger.router.proxy.refusals import Refusal, error_event
from thermoledger.router.telemetry.meters import MIN_TOKENS, OPENING_EVENTS, output_tokens
from thermoledger.router.wire.request_reader import CREDENTIALS, Request
from thermoledger.router.wire.response_reader import BadResponse, ResponseReader

LAST_CHUNK = b"0\r\n\r\n"
LARGE_BODY_BYTES = 256 * 1024

log = logging.getLogger(__name__)


class Exchange:
    # Set by `send`.
    _backend: Backend
    _reason: bytes
    _listed_model: str
    _clock: tuple[float, float, int]  # time, request-seconds and events when timing began

    def __init__(self, dispatcher: Dispatcher, client: Client, request: Request) -> None:
        self.model, self.needs = describe(request)
        self.tried: tuple[placement.Backend, ...] = ()
        self._dispatcher = dispatcher
        self._client = client
        self._request = request
        self._body_bytes = len(request.body)
        self._ticket: placement.Ticket | None = None
        self._connecting: asyncio.Task[None] | None = None
        self._upstream: Upstream | None = None
        self._begun = False  # The client has been sent the head of the reply.
        self._chunked = False
        self._streamed = False
        self._steady = False  # The stream is past its opening, and between events.
        self._timed = True
        self._events = 0
        self._last_piece = b""
        self._fault: Fault | None = None  # that an error event in the stream told of
        self._doubted: Backend | None = None  # whose bad answer was withheld

    def send(self, backend: Backend, ticket: placement.Ticket, reason: bytes, model: str) -> None:
        self._backend, self._ticket, self._reason = backend, ticket, reason
        self._listed_model = model
        self._start_clock(ticket.started_s)
        if upstream := backend.pool.take():
            self._write_request(upstream)
        else:
            self._connecting = asyncio.create_task(self._connect(may_send=True))

    def refuse(self, refusal: Refusal) -> None:
        self._client.refuse(self._request, refusal)

    def cancel(self) -> None:
        """The client has gone. Closing the connection is how an engine learns to stop."""
        self._dispatcher.withdraw(self)
        if self._connecting:
            self._connecting.cancel()
            self._connecting = None
        # The official clients hang up at a stream's last event or error, before its last chunk.
        if self._ticket and self._streamed and self._events:
            if self._timed:
                self._time_tokens()
            self._judge(well=not self._fault)
        self._release("cancelled")

    def set_paused(self, paused: bool) -> None:
        self._timed = False  # The pace is now the client's.
        if self._upstream and not self._upstream.transport.is_closing():
            transport = self._upstream.transport
            (transport.pause_reading if paused else transport.resume_reading)()

    async def _connect(self, *, may_send: bool) -> None:
        backend = self._backend
        try:
            upstream = await backend.pool.connect(self._dispatcher.settings.connect_timeout_s)
        except (OSError, UnicodeError) as error:
            self._connecting = None
            if backend.healthy:
                cause = error.reason if isinstance(error, ssl.SSLError) else repr(error)
                log.warning("Cannot connect to %s: %s", backend.name, cause)
            backend.health.unreachable()
            self._try_elsewhere()
            return
        self._connecting = None
        if may_send:
            self._write_request(upstream)
        else:
            upstream.close()
            self._fail("reset the connection")

    def _try_elsewhere(self) -> None:
        self._dispatcher.fleet.review_health(self._backend)
        self.tried += (self._backend.placed,)
        self._release("retried")
        self._dispatcher.submit(self)

    def _write_request(self, upstream: Upstream) -> None:
        request, backend = self._request, self._backend
        lines = request.header_lines
        if not backend.link.authorization:
            for name in CREDENTIALS:
                if name in request.noted:
                    lines += b"%b: %b\r\n" % (name, request.noted[name])
        head = b"%b %b%b HTTP/1.1\r\n%b%bContent-Length: %d\r\n\r\n" % (
            request.method,
            backend.path,
            request.target,
            backend.request_lines,
            lines,
            self._body_bytes,
        )
        self._upstream, upstream.listener = upstream, self
        if self._body_bytes <= LARGE_BODY_BYTES:
            backend.pool.outbox.put(upstream.transport, head + request.body)
        elif not upstream.transport.is_closing():
            # The transport keeps a view of the body, where joining would keep a second copy.
            upstream.transport.writelines((head, request.body))
        if self._client.paused:
            self.set_paused(True)

    def on_reply_bytes(self, reader: ResponseReader, data: bytes) -> None:
        if self._steady and reader.is_one_chunk(data) and b"error" not in data:
            # Nearly every token comes this way, already framed as the client needs it.
            self._events += data.count(b"data:")
            self._backend.health.progressed = True
            self._client.outbox.send_now(self._client.transport, data)
        else:
            self._relay(reader, data)

    def _relay(self, reader: ResponseReader, data: bytes) -> None:
        try:
            out = piece = reader.feed(data)
        except BadResponse as error:
            self._fail(f"sent a malformed reply ({error})")
            return
        if b"error" in piece and _is_stream(reader):
            self._fault = self._fault or fault_in(piece)
        head = b""
        if reader.head and not self._begun:
            record = self._backend.health.record
            in_doubt = reader.status >= 400 or self._fault or record.is_suspect
            if in_doubt and self._withhold(reader, piece):
                return
            head = self._begin_reply(reader)
        if piece:
            self._backend.health.progressed = True
            self._last_piece = piece
            if self._streamed:
                opening = self._events < OPENING_EVENTS
                self._events += piece.count(b"data:")
                if opening and self._events and not self._fault:
                    self._note_opening_event()
                self._steady = self._chunked and not opening and piece.endswith(b"\n\n")
            if self._chunked:
                out = b"%x\r\n%b\r\n" % (len(piece), piece)
        if reader.complete:
            self._complete(reader, head + out)
        else:
            client = self._client
            client.outbox.send_now(client.transport, head + out)

    def _withhold(self, reader: ResponseReader, piece: bytes) -> bool:
        """True if a peer is asked instead, or if a suspect's first event is awaited."""
        backend, fleet = self._backend, self._dispatcher.fleet
        record = backend.health.record
        is_bad = reader.status >= 400 or self._fault == "backend"
        awaits_event = _is_stream(reader) and not (is_bad or piece or reader.complete)
        if not (awaits_event or (is_bad and record.wants_second_opinion(reader.status))):
            return False
        peers = [p for p in fleet.sound_peers(backend, self.model) if p.placed not in self.tried]
        if self._doubted or not peers:  # One second opinion is enough.
            return False
        if is_bad:
            record.answered(well=False)
            self._doubted, self._fault = backend, None
            # Two failing backends must not vouch for each other.
            suspects = tuple(peer.placed for peer in peers if peer.health.record.is_suspect)
            if len(suspects) < len(peers):
                self.tried += suspects
            self._try_elsewhere()
        return True

    def _begin_reply(self, reader: ResponseReader) -> bytes:
        request = self._request
        self._begun = True
        if self._doubted and reader.status < 400 and not self._fault:
            self._dispatcher.fleet.strike(self._doubted, self.model)
        self._client.release_body(request)
        self._streamed = _is_stream(reader)
        if not reader.has_length:
            self._chunked = request.http11
            request.keep_alive &= request.http11
        return b"%b%bX-Thermoledger-Reason: %b\r\n%b%b" % (
            reader.head,
            self._backend.reply_line,
            self._reason,
            b"Transfer-Encoding: chunked\r\n" if self._chunked else b"",
            self._client.end_of_head(request),
        )

    def _note_opening_event(self) -> None:
        assert self._ticket is not None
        now_s = time.monotonic()
        self._dispatcher.fleet.placer.first_token(self._ticket, now_s)
        self._start_clock(now_s)

    def _start_clock(self, now_s: float) -> None:
        backend = self._backend
        request_seconds = backend.meters.request_seconds(backend.placed.outstanding, now_s)
        self._clock = (now_s, request_seconds, self._events)

    def _time_tokens(self) -> None:
        started_s, request_seconds, events = self._clock
        tokens = self._events - events if self._streamed else output_tokens(self._last_piece)
        if tokens >= MIN_TOKENS:
            meters, now_s = self._backend.meters, time.monotonic()
            so_far = meters.request_seconds(self._backend.placed.outstanding, now_s)
            meters.token_times[self._listed_model, self._streamed].add(
                tokens, now_s - started_s, so_far - request_seconds, self._body_bytes
            )

    def _complete(self, reader: ResponseReader, out: bytes) -> None:
        client, backend, upstream = self._client, self._backend, self._upstream
        assert upstream is not None
        client.outbox.put(client.transport, out + LAST_CHUNK if self._chunked else out)
        status = reader.status  # A kept connection's reader starts afresh below.
        if status == 200 and self._timed:
            self._time_tokens()
        if reader.reusable:
            if client.paused:
                self.set_paused(False)
            self._upstream = None
            backend.pool.give_back(upstream)
        self._judge(well=status < 400 and not self._fault)
        self._release("error" if status >= 500 or self._fault == "backend" else "completed")
        client.finish(self._request.keep_alive)

    def on_upstream_closed(self, ending: Ending) -> None:
        upstream = self._upstream
        assert upstream is not None
        if upstream.reader.ends_at_close and ending is Ending.CLOSED:
            self._complete(upstream.reader, b"")
        elif upstream.answered or ending in (Ending.CLOSED, Ending.BROKEN):
            self._fail("closed the connection before the end of its reply")
        elif ending is Ending.UNREAD and not upstream.reused:
            self._blame_backend()
            self._try_elsewhere()
        else:
            # A kept connection had gone stale, so a new one takes the request. After a reset, a
            # new one only asks whether the backend died: one that lives may have read it.
            self._close_upstream()
            self._connecting = asyncio.create_task(self._connect(may_send=ending is Ending.UNREAD))

    def _fail(self, what: str) -> None:
        """The backend may have started on the request, so it is not sent again."""
        refusal = Refusal(502, "backend_failed", f"The backend {self._backend.name} {what}.")
        log.warning("%s", refusal)
        self._blame_backend()
        self._release("broken")
        if not self._begun:
            refusal.headers = self._backend.reply_line
            self.refuse(refusal)
            return
        between_events = self._last_piece.endswith((b"\n\n", b"\r\n\r\n")) or not self._last_piece
        if self._streamed and self._chunked and between_events:
            event = error_event(refusal, self._request.target)
            self._client.write(b"%x\r\n%b\r\n" % (len(event), event))
        # With no last chunk, no client can take the reply for whole.
        self._client.finish(keep_alive=False)

    def _judge(self, *, well: bool) -> None:
        """Call it before the release, which may place a waiting request."""
        if self._fault == "backend":
            self._blame_backend()
        else:
            self._backend.health.record.answered(well=well)

    def _blame_backend(self) -> None:
        self._backend.health.record.answered(well=False)
        self._dispatcher.fleet.strike(self._backend, self.model)

    def _close_upstream(self) -> None:
        if self._upstream:
            self._upstream.close()
            self._upstream = None

    def _release(self, outcome: str) -> None:
        """Every exit comes through here, so no count of load can leak."""
        self._close_upstream()
        ticket, self._ticket = self._ticket, None
        if ticket:
            counts = self._backend.meters.outcomes
            counts[outcome] = counts.get(outcome, 0) + 1
            self._dispatcher.release(self._backend, ticket, time.monotonic())


def _is_stream(reader: ResponseReader) -> bool:
    noted = reader.noted
    is_events = noted.get(b"content-type", b"")[:17] == b"text/event-stream"
    return is_events and b"content-encoding" not in noted
