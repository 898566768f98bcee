"""The simulator's traffic, sent through the router, and jobs that go around it."""

import asyncio
import contextlib
import time

import aiohttp

from thermoledger.control.placement.affinity import BYTES_PER_TOKEN
from thermoledger.demo.engines import MODEL
from thermoledger.demo.rack import Rack
from thermoledger.sim.engine import Job
from thermoledger.sim.scenarios import Scenario
from thermoledger.sim.traffic import requests_per_s, traffic

LOAD = 0.6
HIGH_PRIORITY_SHARE = 0.1
# After a pause, as when a laptop sleeps, the missed requests are dropped and not sent in a rush.
_LATEST_S = 2.0
BATCH_S = 60.0
_BATCH_PROMPT_TOKENS = 24_000
_BATCH_BREATH_S = 0.1


async def send_traffic(router_url: str, scenario: Scenario) -> None:
    """Until cancelled."""
    arrivals = traffic(requests_per_s(scenario, LOAD, None), 0, HIGH_PRIORITY_SHARE, scenario.shape)
    started_s = time.monotonic()
    async with (
        aiohttp.ClientSession(router_url, connector=aiohttp.TCPConnector(limit=300)) as session,
        asyncio.TaskGroup() as requests,
    ):
        for time_s, job, request in arrivals:
            wait_s = started_s + time_s - time.monotonic()
            if wait_s < -_LATEST_S:
                started_s -= wait_s
            await asyncio.sleep(wait_s)
            requests.create_task(_send(session, job, request.priority))


async def run_batch_job(rack: Rack, device_id: str, every_s: float) -> None:
    """Long prompts pinned to one GPU. Steering alone keeps the rack out of trouble."""
    slot = rack.slot_of(device_id)
    while True:
        until_s = time.monotonic() + BATCH_S
        while time.monotonic() < until_s:
            await rack.submit(slot, _BATCH_PROMPT_TOKENS, 1).first_token.wait()
            await asyncio.sleep(_BATCH_BREATH_S)
        await asyncio.sleep(every_s - BATCH_S)


async def _send(session: aiohttp.ClientSession, job: Job, priority: str) -> None:
    # The number comes first, so that no two prompts share a prefix.
    prompt = str(job.number).ljust(job.prompt_tokens * BYTES_PER_TOKEN, ".")
    body = {
        "model": MODEL,
        "stream": True,
        "max_tokens": job.output_tokens,
        "messages": [{"role": "user", "content": prompt}],
    }
    headers = {"X-Thermoledger-Priority": priority}
    with contextlib.suppress(aiohttp.ClientError, TimeoutError):
        async with session.post("/v1/chat/completions", json=body, headers=headers) as response:
            await response.read()
