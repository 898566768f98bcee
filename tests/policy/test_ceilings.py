"""The ledger's ceilings and a guard's leases: as rules, and through the real processes."""

import contextlib
import threading
from collections import deque

import numpy as np
import pytest

from tests.guard.rig import Rig
from tests.policy.fleets import gpu
from tests.router.command import routing
from tests.router.rig import samples
from tests.support.exporter import serving
from tests.support.fake_nvml import FakeNvml
from tests.support.processes import eventually, free_port
from tests.support.server import serving_ledger
from thermoledger.control.ceilings.lease import Ceiling, Ceilings, Leases
from thermoledger.control.ceilings.planner import CeilingPlanner
from thermoledger.control.ceilings.settings import CeilingSettings, HoldSettings
from thermoledger.control.cooldown.planner import Planner
from thermoledger.control.cooldown.settings import CooldownSettings
from thermoledger.control.placement.heat import HeatColumns
from thermoledger.control.placement.settings import PlacementSettings

CLEAR = {"inlet_c": 20, "throttle_c": 87}


def planner():
    return CeilingPlanner(CeilingSettings(), PlacementSettings())


@pytest.mark.parametrize(
    ("fields", "ceiling_c"),
    [
        ({}, 81),
        ({"throttle_c": 93}, 87),
        ({"debt_minutes": 240}, 78.6),
        ({"inlet_c": 45}, 79.8),
        ({"budget_used": 1}, 79),
        ({"temperature_c": None}, np.nan),
        ({"debt_minutes": None}, np.nan),
    ],
    ids=str,
)
def test_a_ceiling_follows_the_limit_the_debt_the_position_and_the_fatigue(fields, ceiling_c):
    found_c = planner().plan(HeatColumns.of([gpu("a", **CLEAR | fields)]), [], 0)
    assert found_c[0] == pytest.approx(ceiling_c, nan_ok=True)


def test_a_ceiling_falls_at_once_and_rises_a_kelvin_an_hour():
    plan, debts = planner(), {0: 0, 1: 240, 2: 0, 3601: 0, 20_000: 0}
    found_c = [
        plan.plan(HeatColumns.of([gpu("a", debt_minutes=debt, **CLEAR)]), [], now_s)[0]
        for now_s, debt in debts.items()
    ]
    assert found_c == [81, 78.6, 78.6, 79.6, 81]


def test_a_cooldown_lowers_the_ceiling_and_ramps_it_back():
    heat, cooling = HeatColumns.of([gpu("a", 76, **CLEAR)]), CooldownSettings(capacity_floor=0)
    cooldowns, _ = Planner(cooling, PlacementSettings()).start([], heat, "a", 0)
    found_c = [planner().plan(heat, cooldowns, now_s)[0] for now_s in (0, 300, 360, 420)]
    assert found_c == [71, 71, 76, 81]


@pytest.mark.parametrize(("dry_run", "caps_mhz"), [(False, [1300]), (True, [])])
def test_a_lease_keeps_to_the_owners_bounds_and_lapses(dry_run, caps_mhz):
    leases = Leases(HoldSettings(dry_run=dry_run, min_clock_mhz=1300, lowest_c=70))
    (step,) = leases.renew(Ceilings(60, [Ceiling("a", -5)]), 0)
    assert (step.numbers, step.code.startswith("dry_run")) == ({"ceiling_c": 70}, dry_run)
    for now_s in range(60):
        assert leases.expire(now_s) == []
        leases.observe("a", now_s, 90, None, 2000)
    assert [each.value for each in leases.demands().values()] == caps_mhz
    assert (len(leases.expire(60)), leases.demands()) == (1, {})


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ("[guard.ceilings]", "set `ledger`"),
        ('[guard]\nledger="http://127.0.0.1:1"\n[guard.ceilings]\ndry_run=false', "min_clock_mhz"),
    ],
)
def test_a_guard_refuses_to_hold_ceilings_without_a_ledger_or_a_bound(tmp_path, config, named):
    assert named in Rig(tmp_path).refusal(config=config)


@contextlib.contextmanager
def heated(nvml):
    """The die settles at 76 °C at the full clock, and lower with it. Yields its last readings."""
    stop, recent_c = threading.Event(), deque([76] * 40, maxlen=40)

    def follow_clock():
        die_c = 76.0
        while not stop.wait(0.05):
            clock_mhz = nvml.get(0, "locked_max_mhz") or 1980
            die_c += 0.1 * (30 + 46 * clock_mhz / 1980 - die_c)
            nvml.set(die_c=die_c, sm_clock_mhz=clock_mhz)
            recent_c.append(round(die_c))

    nvml.set(die_c=76)
    thread = threading.Thread(target=follow_clock)
    thread.start()
    try:
        yield recent_c
    finally:
        stop.set()
        thread.join()


def test_the_server_guard_and_router_lower_hold_and_release_a_ceiling(tmp_path):
    rig, nvml, guard_at = Rig(tmp_path), FakeNvml(tmp_path / "nvml"), f"127.0.0.1:{free_port()}"
    rig.env, config = nvml.env, tmp_path / "serve.toml"
    config.write_text("[ceilings]\nlease_s = 4\n[cooldown]\nramp_s = 0\n[route]\npoll_s = 0.2")
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        recent_c = enter(heated(nvml))
        source = "--source", f"guard:http://{guard_at}", "--interval", 0.2
        ledger = enter(serving_ledger(tmp_path / "ledger", *source, "--config", config))
        stack.callback(rig.close)
        own = f'[guard]\nledger = "{ledger.base_url}"\n[guard.ceilings]\n'
        own += "dry_run = false\nmin_clock_mhz = 1200"
        rig.start("--source=nvml", "--interval=0.2", f"--listen={guard_at}", config=own)
        engine = enter(serving(lambda _: {"data": [{"id": "m"}]}))
        feeds = "--ledger", ledger.base_url, "--guard", rig.url, "--config", config
        router = enter(routing(f"--backend={engine}={nvml.uuid()}", *feeds))

        def speed():
            return samples(router.get("/metrics").text)["speed", engine]

        def lower_and_hold():
            asked = {"device": nvml.uuid(), "share": 0.8, "force": True}
            assert ledger.post("/api/v1/cooldowns", json=asked).status_code == 200
            (offered,) = eventually(
                lambda: [
                    each["ceiling_c"]
                    for each in ledger.get("/api/v1/ceilings").json()["ceilings"]
                    if "cooling down" in each["reason"]
                ]
            )
            assert offered <= 74
            # For two seconds on end, and not by cutting the clock to its floor.
            eventually(lambda: all(offered - 4 <= each <= offered for each in recent_c.copy()))
            assert 1200 < nvml.get(0, "locked_max_mhz") < 1900
            eventually(lambda: speed() < 1)

        def await_release():
            eventually(lambda: nvml.get(0, "locked_max_mhz") == 0 and recent_c[-1] == 76)
            eventually(lambda: speed() == 1)

        rig.await_log("[ceiling_leased]")
        assert nvml.get(0, "locked_max_mhz") == 0
        lower_and_hold()
        ledger.post("/api/v1/cooldowns/end", json={"device": nvml.uuid()})
        await_release()
        lower_and_hold()
        ledger.process.kill()
        rig.await_log("[ceiling_lapsed]")
        await_release()
