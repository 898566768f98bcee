"""An inference server for each simulated GPU, and a power cap for each host, over HTTP."""

import contextlib
import json
import socket
import time
from collections.abc import AsyncIterator
from typing import Annotated, Any

import msgspec
from aiohttp import web

from thermoledger.control.placement.affinity import BYTES_PER_TOKEN
from thermoledger.demo.rack import Rack

MODEL = "demo"
_MAX_BODY_BYTES = 1 << 20


class _Chat(msgspec.Struct):
    max_tokens: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 20
    stream: bool = False


def engine_path(rack: Rack, slot: int) -> str:
    device = rack.gpus[slot].device
    return f"/{device.host}/gpu{device.index}"


@contextlib.asynccontextmanager
async def serving_engines(rack: Rack) -> AsyncIterator[str]:
    """Yields the URL under which each engine has its path."""
    app = web.Application(client_max_size=_MAX_BODY_BYTES)
    for slot in range(len(rack.gpus)):
        path, engine = engine_path(rack, slot), _Engine(rack, slot)
        app.router.add_get(f"{path}/health", engine.models)
        app.router.add_get(f"{path}/v1/models", engine.models)
        app.router.add_post(f"{path}/v1/chat/completions", engine.chat)

    async def cap_power(request: web.Request) -> web.Response:
        rack.cap_power(request.match_info["host"], request.method == "PUT")
        return web.Response()

    app.router.add_put("/{host}/power-cap", cap_power)
    app.router.add_delete("/{host}/power-cap", cap_power)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    try:
        listener = socket.create_server(("127.0.0.1", 0))
        await web.SockSite(runner, listener).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        await runner.cleanup()


class _Engine:
    def __init__(self, rack: Rack, slot: int) -> None:
        self._rack, self._slot = rack, slot

    async def models(self, _: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [{"id": MODEL, "object": "model"}]})

    async def chat(self, request: web.Request) -> web.StreamResponse:
        body = await request.read()
        try:
            asked = msgspec.json.decode(body, type=_Chat)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            problem = {"message": str(error), "type": "invalid_request_error"}
            return web.json_response({"error": problem}, status=400)
        prompt_tokens = 1 + len(body) // BYTES_PER_TOKEN
        progress = self._rack.submit(self._slot, prompt_tokens, asked.max_tokens)
        die_c = self._rack.values[self._slot]["die"]
        text = f"A simulated reply from {engine_path(self._rack, self._slot)[1:]} at {die_c:g} C."
        message = {"role": "assistant", "content": text}
        usage = {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": asked.max_tokens,
            "total_tokens": prompt_tokens + asked.max_tokens,
        }
        if not asked.stream:
            await progress.finished.wait()
            whole = _reply("chat.completion", "stop", message=message) | {"usage": usage}
            return web.json_response(text=json.dumps(whole) + "\n")
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with contextlib.suppress(ConnectionError):
            await progress.first_token.wait()
            await response.prepare(request)
            await response.write(_event(_reply("chat.completion.chunk", None, delta=message)))
            await progress.finished.wait()
            last = _reply("chat.completion.chunk", "stop", delta={}) | {"usage": usage}
            await response.write_eof(_event(last) + b"data: [DONE]\n\n")
        return response


def _reply(kind: str, finish_reason: str | None, **content: object) -> dict[str, Any]:
    choice = {"index": 0, **content, "finish_reason": finish_reason}
    head = {"id": "simulated", "object": kind, "created": int(time.time()), "model": MODEL}
    return head | {"choices": [choice]}


def _event(document: dict[str, Any]) -> bytes:
    return f"data: {json.dumps(document)}\n\n".encode()
