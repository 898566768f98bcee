"""Which requests can be fed in pieces, and which pieces a backend has been fed. No I/O."""

import hashlib
from array import array
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import msgspec

CHAT = b"/v1/chat/completions"
COMPLETIONS = b"/v1/completions"
MAX_REMEMBERED = 1 << 16


class _Part(msgspec.Struct, gc=False):
    type: str


class _Message(msgspec.Struct, gc=False):
    content: str | list[_Part] | None = None


class Prompt(msgspec.Struct, gc=False):
    """The fields of a request that decide what llama-server caches."""

    model: str | None = None
    messages: list[_Message] = []
    prompt: str | list[int] = ""
    cache_prompt: bool | None = None
    id_slot: int | None = None
    lora: Any = None


def splittable(path: bytes, body: bytes | bytearray) -> Prompt | None:
    """None unless it is one prompt of text that may come from any slot's cache."""
    if path not in (CHAT, COMPLETIONS):
        return None
    try:
        fields = msgspec.json.decode(body, type=Prompt)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        return None
    if fields.cache_prompt is False or fields.id_slot not in (None, -1) or fields.lora:
        return None
    if path == COMPLETIONS:
        return fields if fields.prompt else None
    for message in fields.messages:
        parts = message.content if isinstance(message.content, list) else ()
        if any(part.type != "text" for part in parts):
            return None
    # The server lays a chat out from the body itself, so the texts need not be kept twice.
    return Prompt(model=fields.model) if fields.messages else None


def prefix_digests(tokens: "array[int]", chunk_tokens: int) -> list[bytes]:
    """One for each whole number of chunks that is shorter than the prompt."""
    running, digests = hashlib.blake2b(digest_size=8), []
    for end in range(chunk_tokens, len(tokens), chunk_tokens):
        running.update(tokens[end - chunk_tokens : end])
        digests.append(running.digest())
    return digests


class FedPrefixes:
    """Digests of what a backend was fed lately.

    llama-server cuts its cache back to the prompt that it is sent. Feeding a conversation from its
    start would therefore recompute all of it at every turn.
    """

    def __init__(self) -> None:
        self._digests: OrderedDict[bytes, None] = OrderedDict()

    def chunks_of(self, digests: Sequence[bytes]) -> int:
        known = (count for count, digest in enumerate(digests, 1) if digest in self._digests)
        return max(known, default=0)

    def add(self, digests: Sequence[bytes]) -> None:
        for digest in digests:
            self._digests[digest] = None
            self._digests.move_to_end(digest)
        while len(self._digests) > MAX_REMEMBERED:
            self._digests.popitem(last=False)
