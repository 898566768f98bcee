"""What routing needs to know of a request. The body itself is never changed."""

import re
import zlib

import msgspec

from thermoledger.control.placement import placer as placement
from thermoledger.control.placement.affinity import estimate_tokens, prefix_hashes
from thermoledger.control.placement.settings import Priority
from thermoledger.router.proxy.refusals import Refusal
from thermoledger.router.wire.request_reader import Request

_BY_HEADER: dict[bytes, Priority] = {b"high": "high", b"normal": "normal", b"low": "low"}
_BY_TIER: dict[str | None, Priority] = {"priority": "high", "fast": "high", "flex": "low"}
_FORM_MODEL = re.compile(
    rb'; name="model"\r\n(?:[^\r\n]{1,200}\r\n){0,4}\r\n([^\r\n]{1,500})\r\n--'
)
# Engines read JSON with Python, which also takes NaN, Infinity and half a surrogate pair.
_LENIENT = (
    (re.compile(rb"\\u[dD]"), rb"\\u1"),
    (re.compile(rb"(?:NaN|Infinity)(?=\s*[,\]}])"), b"0"),
)
_ABSENT = msgspec.Raw()
_TRUE = msgspec.Raw(b"true")


class _Fields(msgspec.Struct, gc=False):
    """Raw fields are views of the body, so decoding builds nothing of the prompt's size."""

    model: str | None = None
    service_tier: str | None = None
    stream: msgspec.Raw = _ABSENT
    tools: msgspec.Raw = _ABSENT
    system: msgspec.Raw = _ABSENT
    instructions: msgspec.Raw = _ABSENT
    messages: msgspec.Raw = _ABSENT
    prompt: msgspec.Raw = _ABSENT
    input: msgspec.Raw = _ABSENT


_decode = msgspec.json.Decoder(_Fields).decode


def describe(request: Request) -> tuple[str | None, placement.Request]:
    """The model that a request names, and what placement weighs."""
    noted = request.noted
    if request.method != b"POST" or b"content-encoding" in noted:
        fields = _Fields()
    elif noted.get(b"content-type", b"")[:10].lower() == b"multipart/":
        found = _FORM_MODEL.search(request.body)
        fields = _Fields(found[1].decode(errors="replace") if found else None)
    else:
        fields = _json_fields(request.body)
    # In the order in which chat templates lay them out, whatever their order in the body.
    prompt = memoryview(fields.messages or fields.prompt or fields.input)
    if fields.tools or fields.system or fields.instructions:
        prompt = memoryview(b"".join((fields.tools, fields.system, fields.instructions, prompt)))
    prefixes = prefix_hashes(prompt, zlib.crc32((fields.model or "").encode()))
    priority = _priority(noted.get(b"x-thermoledger-priority"), fields.service_tier)
    tokens, streams = estimate_tokens(len(prompt)), fields.stream == _TRUE
    return fields.model or None, placement.Request(tokens, priority, prefixes, streams)


def _json_fields(body: bytes | bytearray) -> _Fields:
    try:
        try:
            return _decode(body)
        except msgspec.DecodeError:
            for pattern, stand_in in _LENIENT:
                body = pattern.sub(stand_in, body, count=10_000)
            return _decode(body.removeprefix(b"\xef\xbb\xbf"))
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise Refusal(400, "invalid_json", f"The body is not a valid request: {error}.") from None


def _priority(header: bytes | None, tier: str | None) -> Priority:
    if not header:
        return _BY_TIER.get(tier, "normal")
    if priority := _BY_HEADER.get(header.lower()):
        return priority
    raise Refusal(400, "invalid_priority", "X-Thermoledger-Priority must be high, normal or low.")
