import dataclasses
import math
import time

import pytest

from tests.router.weeks import CONTROLS, DAY_S, latency_events, ramp
from tests.support.exporter import dcgm_text, gpu_uuid, serving
from tests.support.processes import eventually
from tests.support.server import serving_ledger
from thermoledger.diagnosis.drift.latency import latency_drifts

NOW_S = 1.8e9


@pytest.mark.parametrize("days", [14, 28, 84])
@pytest.mark.parametrize("load_change", [0, -0.3, 0.3])
def test_a_tenth_slower_over_weeks_is_flagged_whatever_the_load_does(days, load_change):
    events = latency_events(
        days,
        NOW_S,
        seed=days,
        slow=ramp(0.1, days),
        busy=ramp(load_change, days),
    )
    (drift,) = latency_drifts(reversed(events), NOW_S)
    assert drift.device_ids == ("gpu0",)
    # The figure runs from the middle of the baseline to the middle of the last days.
    planted_pct = 10 * drift.numbers["days"] / days
    assert drift.numbers["slowdown_pct"] == pytest.approx(planted_pct, abs=2)


@pytest.mark.parametrize("name", CONTROLS)
@pytest.mark.parametrize("seed", range(2))
def test_controls_are_not_flagged(name, seed):
    assert latency_drifts(latency_events(28, NOW_S, seed, **CONTROLS[name]), NOW_S) == []


def test_another_model_a_short_history_and_old_news_prove_nothing():
    events = latency_events(14, NOW_S, slow=lambda day: 1.5 if day > 10 else 1)
    junk = [dataclasses.replace(events[0], numbers={"time_per_token_ms": math.nan})]
    assert latency_drifts(events + junk, NOW_S)
    renamed = [
        dataclasses.replace(event, subject="larger") if event.time_s > NOW_S - 4 * DAY_S else event
        for event in events
    ]
    assert not latency_drifts(renamed, NOW_S)
    assert not latency_drifts(events[-6 * 24 :], NOW_S)
    assert not latency_drifts(events, NOW_S + 4 * DAY_S)


def test_the_ledger_raises_a_finding_for_the_slowing_backend_alone(tmp_path):
    slowing, busier = gpu_uuid("node-1", 0), gpu_uuid("node-1", 1)
    events = latency_events(21, time.time(), 1, slowing, slow=ramp(0.1, 21))
    events += latency_events(21, time.time(), 2, busier, busy=ramp(1, 21))
    with serving(lambda _: dcgm_text([{"GPU_TEMP": 60}] * 2)) as exporter:
        flags = ("--source", f"scrape:{exporter}/metrics", "--interval", 0.5)
        with serving_ledger(tmp_path, *flags) as ledger:
            for start in range(0, len(events), 1000):
                batch = list(map(dataclasses.asdict, events[start : start + 1000]))
                ledger.post("/api/v1/events", json=batch).raise_for_status()

            def flagged():
                devices = ledger.get("/api/v1/devices").json()["devices"]
                return [
                    device["id"]
                    for device in devices
                    for finding in device["findings"]
                    if finding["kind"] == "latency_drift"
                ]

            assert eventually(flagged, timeout_s=120) == [slowing]
