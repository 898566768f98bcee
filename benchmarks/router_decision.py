"""Time to route one request among 256 loaded backends: `python -m benchmarks.router_decision`.

It covers reading the body, hashing the prompt, placement, the reason and the release of the load.
"""

import json
import random
import statistics
import time
from collections import deque

from thermoledger.control.placement.placer import DeviceHeat, PlacementSettings, Placer
from thermoledger.router.backends.pool import Fleet
from thermoledger.router.proxy.dispatch import Dispatcher
from thermoledger.router.proxy.payload import describe
from thermoledger.router.settings import BackendSettings, RouteSettings
from thermoledger.router.wire.request_reader import Request

BACKENDS = 256
REQUESTS = 20_000
RUNNING = 16 * BACKENDS


class Job:
    tried = ()

    def __init__(self, request):
        self.model, self.needs = describe(request)

    def send(self, backend, ticket, reason, model):
        self.backend, self.ticket = backend, ticket


def heated_fleet(settings, chance):
    fleet = Fleet(Placer(settings), report=print)
    ids = [f"gpu{index}" for index in range(BACKENDS)]
    fleet.replace(
        [BackendSettings(url=f"http://127.0.0.1/{each}", devices=(each,)) for each in ids]
    )
    heat = [
        DeviceHeat(
            id=each,
            age_s=0,
            temperature_c=chance.uniform(60, 86),
            debt_minutes=chance.uniform(0, 400),
            recent_power_w=450,
            peak_power_w=700,
            resistances_k_per_w=(0.04, 0.035),
            time_constants_s=(0.5, 22),
        )
        for each in ids
    ]
    fleet.placer.observe(heat, time.monotonic())
    return fleet


def request(chance):
    """4 kB, of which half is one of twenty system prompts."""
    system = f"rule {chance.randrange(20):02} " * 250
    messages = [{"content": system}, {"content": chance.randbytes(1000).hex()}]
    tier = chance.choice(["priority", "auto", "auto", "auto", "flex"])
    body = json.dumps({"model": "m", "service_tier": tier, "messages": messages}).encode()
    return Request(b"POST", b"/v1/chat/completions", b"", {}, True, True, body)


def times_us(settings):
    chance = random.Random(1)
    dispatcher = Dispatcher(heated_fleet(settings, chance), RouteSettings())
    running, times = deque(), []
    for _ in range(RUNNING + REQUESTS):
        arrived = request(chance)
        started_s = time.perf_counter()
        running.append(Job(arrived))
        dispatcher.submit(running[-1])
        if len(running) > RUNNING:
            done = running.popleft()
            dispatcher.release(done.backend, done.ticket, time.monotonic())
            times.append(1e6 * (time.perf_counter() - started_s))
    return times


def main():
    print("|Policy|Median, µs|Mean|p99|\n|---|---|---|---|")
    for name, settings in {
        "thermal": PlacementSettings(),
        "thermal, in shadow mode": PlacementSettings(shadow=True),
        "least-loaded": PlacementSettings(policy="least-loaded"),
    }.items():
        times = times_us(settings)
        p99 = statistics.quantiles(times, n=100)[-1]
        print(f"|{name}|{statistics.median(times):.0f}|{statistics.mean(times):.0f}|{p99:.0f}|")


if __name__ == "__main__":
    main()
