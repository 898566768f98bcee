"""What `route --gate` costs a cool llama-server's prefill.

    python -m benchmarks.router_gate [ROUNDS] [smol|fast]...

One server, with one thread and default batches, reads prompts of one length directly and through
the router, in the order direct, gated, gated, direct. No prompt is in its cache. Each round gives
the ratio of its two gated times to its two direct ones, by the server's CPU time, by the clock,
and by the clock less the time that the server queued for a core behind other programs.

`smol` is SmolLM2-135M. `fast` is a tiny random model that reads a long prompt about as fast as a
GPU reads one with a large model, so the cost of sending each prefix again shows.
"""

import itertools
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import httpx

from benchmarks.guard_footprint import cpu_s
from tests.gate.fake_guard import fake_guard
from tests.router.command import llama_server, routing
from tests.router.rig import CHAT
from tests.router.tiny_models import write_model

PROMPT_WORDS = {"smol": 1600, "fast": 30_000}
WORDS = ("heat", "fan", "air", "water", "power", "clock", "box", "rack", "room", "load")
SEEDS = itertools.count()


def clocks_s(engine):
    queued_s = int(Path(f"/proc/{engine.pid}/schedstat").read_text().split()[1]) / 1e9
    return cpu_s(engine.pid), time.monotonic(), time.monotonic() - queued_s


def prefill(url, engine, words):
    """The seconds on each clock, and then the reply."""
    chance = random.Random(next(SEEDS))
    text = " ".join(chance.choices(WORDS, k=words))
    body = {"messages": [{"role": "system", "content": text}], "max_tokens": 1}
    body["grammar"] = "root ::= [a-z]+"  # A random model's bytes would not pass as a reply.
    before_s = clocks_s(engine)
    reply = httpx.post(url + CHAT, json=body, timeout=None).raise_for_status()
    return *(now - then for then, now in zip(before_s, clocks_s(engine), strict=True)), reply


def compare(name, model, rounds):
    with (
        llama_server("-c", 32768, "-np", 1, "--cache-ram", 0, model=model) as engine,
        fake_guard(device_ids=["gpu0"]) as guard,
        routing(f"--backend={engine.url}=gpu0", "--guard", guard.url, "--gate", "92/88") as router,
    ):
        prefill(engine.url, engine, 100)
        losses = {"CPU": [], "wall": [], "unqueued wall": []}
        for _ in range(rounds):
            urls = (engine.url, router.url, router.url, engine.url)
            first, *gated, last = (prefill(url, engine, PROMPT_WORDS[name]) for url in urls)
            assert all(reply.json()["timings"]["prompt_n"] <= 512 for *_, reply in gated)
            for index, found in enumerate(losses.values()):
                found.append(1 - (first[index] + last[index]) / sum(run[index] for run in gated))
            times = ", ".join(
                f"{run[0]:.2f}/{run[1]:.2f}/{run[2]:.2f}" for run in (first, *gated, last)
            )
            print(f"{name}: {'/'.join(losses)} seconds {times}", flush=True)
    tokens = first[-1].json()["usage"]["prompt_tokens"]
    print(f"{name}: {tokens} tokens, {tokens / first[0]:.0f} a CPU second")
    for clock, found in losses.items():
        spread = f"{min(found):+.1%} to {max(found):+.1%}"
        print(f"{name}: speed lost by {clock} time {statistics.median(found):+.1%} ({spread})")


def main(rounds="3", *names):
    with tempfile.TemporaryDirectory() as folder:
        for name in names or PROMPT_WORDS:
            model = write_model(Path(folder, "fast.gguf"), "gemma2") if name == "fast" else None
            compare(name, model, int(rounds))


if __name__ == "__main__":
    main(*sys.argv[1:])
