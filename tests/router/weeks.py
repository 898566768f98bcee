"""Simulated weeks of one backend's replies, put through the router's own meters and reports."""

import math
import random

from thermoledger.control.placement.placer import Placer
from thermoledger.router.backends.pool import Fleet
from thermoledger.router.settings import BackendSettings
from thermoledger.router.telemetry.reports import Reports

DAY_S = 86_400
REPORT_S = 3600


def steady(_day):
    return 1.0


def ramp(change, days):
    return lambda day: 1 + change * day / days


CONTROLS = {
    "nothing changes": {},
    "load doubles": {"busy": ramp(1, 28)},
    "load halves": {"busy": ramp(-0.5, 28)},
    "prompts double": {"wordy": ramp(1, 28)},
    "it gets faster": {"slow": ramp(-0.1, 28)},
    "it slows by 2%": {"slow": ramp(0.02, 28)},
    "one bad day": {"slow": lambda day: 1.5 if day > 27 else 1},
    "it was repaired": {"slow": lambda day: 1.2 if 10 < day < 24 else 1},
}


def latency_events(days, end_s, seed=0, device="gpu0", slow=steady, busy=steady, wordy=steady):
    """`slow`, `busy` and `wordy` scale the backend's speed, its load and its prompts, by day."""
    chance = random.Random(seed)
    fleet = Fleet(Placer(), report=print)
    fleet.replace([BackendSettings(url=f"http://127.0.0.1/{device}", devices=(device,))])
    (backend,) = fleet.backends.values()
    start_s = end_s - days * DAY_S
    reports, events = Reports(start_s), []
    for elapsed_s in range(REPORT_S, days * DAY_S + 1, REPORT_S):
        day = elapsed_s / DAY_S
        usual = 14 * busy(day) * (1 + 0.6 * math.sin(2 * math.pi * day))
        weather = chance.gauss(1, 0.02)
        for _ in range(32):
            running = max(1.0, usual * chance.gauss(1, 0.2))
            prompt_bytes = int(9000 * wordy(day) * chance.lognormvariate(0, 0.5))
            step_ms = 18 + running * (0.4 + prompt_bytes / 40_000)
            tokens = int(250 * chance.lognormvariate(0, 0.6))
            seconds = tokens * step_ms / 1000 * slow(day) * weather * chance.gauss(1, 0.05)
            times = backend.meters.token_times["m", True]
            times.add(tokens, seconds, running * seconds, prompt_bytes)
        events += reports.latency([backend], start_s + elapsed_s)
    return events
