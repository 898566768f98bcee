"""A worker on Dynamo's real runtime, with its real taint route and no model.

    python dynamo_worker.py MODEL_DIR WORD GO_FILE DISCOVERY

It answers with WORD. A request for more than one token gets the rest once GO_FILE exists.
"""

import asyncio
import json
import sys
from pathlib import Path

from dynamo.common.model_taints import register_model_taint_route
from dynamo.llm import ModelInput, ModelType, WorkerType, register_model
from dynamo.runtime import DistributedRuntime

MODEL_DIR, WORD, GO_FILE, DISCOVERY = sys.argv[1:]
TOKEN = json.loads(Path(MODEL_DIR, "tokenizer.json").read_text())["model"]["vocab"][WORD]


async def generate(request):
    yield {"token_ids": [TOKEN]}
    for _ in range(request["stop_conditions"]["max_tokens"] - 1):
        while not Path(GO_FILE).exists():
            await asyncio.sleep(0.05)
        yield {"token_ids": [TOKEN]}
    yield {"token_ids": [], "finish_reason": "stop"}


async def main():
    runtime = DistributedRuntime(asyncio.get_running_loop(), DISCOVERY, "tcp", event_plane="zmq")
    endpoint = runtime.endpoint("dynamo.backend.generate")
    await register_model(
        ModelInput.Tokens,
        ModelType.Chat,
        endpoint,
        MODEL_DIR,
        "m",
        worker_type=WorkerType.Aggregated,
        kv_cache_block_size=16,
    )
    register_model_taint_route(runtime, endpoint)
    await endpoint.serve_endpoint(generate)


asyncio.run(main())
