"""The calls to llama-server that turn a request into tokens and fill its cache."""

import asyncio
import contextlib
from array import array
from collections.abc import AsyncGenerator, Mapping
from typing import Annotated, TypeVar
from urllib.parse import urlencode

import msgspec

from thermoledger.router.backends.backend import Backend
from thermoledger.router.backends.upstream import Ending
from thermoledger.router.gating.prompts import Prompt
from thermoledger.router.wire.request_reader import CREDENTIALS
from thermoledger.router.wire.response_reader import BadResponse, ResponseReader

MAX_ANSWER_BYTES = 256 << 20

T = TypeVar("T")


class CallFailed(Exception):
    """Its text never quotes an answer, which may quote the prompt."""


class _Context(msgspec.Struct):
    n_ctx: int


class _Props(msgspec.Struct):
    default_generation_settings: _Context


class _Text(msgspec.Struct):
    prompt: str


class _Tokens(msgspec.Struct):
    tokens: list[int]


class _Progress(msgspec.Struct):
    cache: Annotated[int, msgspec.Meta(ge=0)]
    processed: int


class _Event(msgspec.Struct):
    prompt_progress: _Progress | None = None


class _Arrivals:
    """Listens to one connection. None stands for its end."""

    def __init__(self) -> None:
        self.queue: asyncio.Queue[bytes | None] = asyncio.Queue()

    def on_reply_bytes(self, reader: ResponseReader, data: bytes) -> None:
        self.queue.put_nowait(data)

    def on_upstream_closed(self, ending: Ending) -> None:
        self.queue.put_nowait(None)


class LlamaServer:
    """Calls for one client's request, made with the credentials that it would be sent with."""

    def __init__(
        self,
        backend: Backend,
        prompt: Prompt,
        headers: Mapping[bytes, bytes],
        connect_timeout_s: float,
    ) -> None:
        self._backend = backend
        self._prompt = prompt
        names = () if backend.link.authorization else headers.keys() & CREDENTIALS
        self._credentials = b"".join(b"%b: %b\r\n" % (name, headers[name]) for name in names)
        self._connect_timeout_s = connect_timeout_s
        # A server with several models needs the name on every call.
        self._model = {"model": prompt.model} if prompt.model else {}

    async def context_tokens(self) -> int:
        props = await self._ask(f"/props?{urlencode(self._model)}", b"", _Props)
        return props.default_generation_settings.n_ctx

    async def tokens(self, body: bytes | bytearray) -> "array[int]":
        prompt = self._prompt.prompt or (await self._ask("/apply-template", body, _Text)).prompt
        if isinstance(prompt, str):
            question = msgspec.json.encode({"content": prompt, "add_special": True, **self._model})
            prompt = (await self._ask("/tokenize", question, _Tokens)).tokens
        try:
            return array("i", prompt)
        except OverflowError:
            raise CallFailed("a token is out of range") from None

    async def prefill(self, tokens: "array[int]", unless_cached_at_most: int) -> int:
        """Returns how many tokens were cached already. With too few, it hangs up at once.

        `cache_prompt` is left to the server's default, as the client's own request leaves it.
        """
        options = {"n_predict": 0, "stream": True, "return_progress": True, **self._model}
        body = msgspec.json.encode(
            {"prompt": tokens.tolist(), "response_fields": ["stop"]} | options
        )
        progress, unfinished = None, b""
        async with contextlib.aclosing(self._call("/completion", body)) as pieces:
            async for piece in pieces:
                *lines, unfinished = (unfinished + piece).split(b"\n")
                for line in filter(lambda line: line.startswith(b"data: {"), lines):
                    event = _decode("/completion", line.removeprefix(b"data: "), _Event)
                    progress = event.prompt_progress or progress
                    if progress and progress.cache <= unless_cached_at_most:
                        return progress.cache
        # An error may follow a whole prefill: the token that is sampled can be half a character.
        if progress is None or progress.processed < len(tokens):
            raise CallFailed("/completion did not report that it had read the prefix")
        return progress.cache

    async def _ask(self, target: str, body: bytes | bytearray, shape: type[T]) -> T:
        async with contextlib.aclosing(self._call(target, body)) as pieces:
            return _decode(target, b"".join([piece async for piece in pieces]), shape)

    async def _call(self, target: str, body: bytes | bytearray) -> AsyncGenerator[bytes, None]:
        """The pieces of a 200 answer. Closing it early is how the server learns to stop."""
        backend, path, arrivals = self._backend, target.partition("?")[0], _Arrivals()
        try:
            upstream = await backend.pool.connect(self._connect_timeout_s)
        except (OSError, UnicodeError):
            raise CallFailed("it cannot be reached") from None
        upstream.listener, reader, received = arrivals, ResponseReader(), 0
        head = b"%b %b%b HTTP/1.1\r\n%b%b" % (
            b"POST" if body else b"GET",
            backend.path,
            target.encode(),
            backend.request_lines,
            self._credentials,
        )
        head += b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(body)
        try:
            upstream.transport.writelines((head, body))
            while not reader.complete:
                if (data := await arrivals.queue.get()) is None:
                    raise CallFailed(f"{path} broke off")
                received += len(data)
                piece = reader.feed(data)
                if reader.head and reader.status != 200:
                    raise CallFailed(f"{path} answered {reader.status}")
                if received > MAX_ANSWER_BYTES:
                    raise CallFailed(f"{path} answers without end")
                yield piece
        except BadResponse:
            raise CallFailed(f"{path} sent a malformed reply") from None
        finally:
            upstream.close()
            reader.close()


def _decode(target: str, content: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(content, type=shape)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        raise CallFailed(f"{target.partition('?')[0]} does not answer like llama-server") from None
