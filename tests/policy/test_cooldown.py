import itertools

import pytest

from tests.policy.fleets import gpu
from thermoledger.control.cooldown.planner import CooldownRefused, Planner, apply_shares
from thermoledger.control.cooldown.settings import CooldownSettings
from thermoledger.control.placement.heat import HeatColumns
from thermoledger.control.placement.settings import PlacementSettings

STEP = (70, 70, 600), (50, 64.5, 200)


def planner(**settings):
    return Planner(CooldownSettings(**settings), PlacementSettings())


def needy(name="needy", temperature_c=82, **fields):
    return gpu(name, temperature_c, **{"debt_minutes": 120} | fields)


def fleet(*devices, cool=7):
    return HeatColumns.of([*devices, *(gpu(f"cool{n}") for n in range(cool))])


def follow(plan, devices, until_s):
    """Every 10 s: the time, the cooldowns and the new events."""
    cooldowns = []
    for now_s in range(0, until_s, 10):
        cooldowns, events = plan.plan(cooldowns, devices, now_s)
        yield now_s, cooldowns, events


def test_high_debt_heading_for_throttle_gets_five_minutes_of_light_load():
    (cooldown,), (event,) = planner().plan([], fleet(needy()), 0)
    assert (cooldown.device_id, cooldown.ends_s, cooldown.share) == ("needy", 300, 0.5)
    assert event.code == "heading_for_throttle"
    assert "120 minutes of debt" in event.reason
    assert event.numbers["forecast_headroom_k"] < 0


@pytest.mark.parametrize(
    "fields",
    [
        {"debt_minutes": 5},
        {"debt_minutes": None},
        {"temperature_c": 76},
        {"temperature_c": None},
        {"age_s": 600},
    ],
    ids=str,
)
def test_it_takes_both_debt_and_a_known_threat(fields):
    assert planner().plan([], fleet(needy(**fields)), 0) == ([], [])


def test_a_rising_device_is_cooled_ahead_of_time():
    assert planner().plan([], fleet(needy(temperature_c=76, rising_k_per_min=3)), 0).cooldowns


@pytest.mark.parametrize("settings", [{"automatic": False}, {"max_at_once": 0}])
def test_it_can_be_turned_off(settings):
    assert planner(**settings).plan([], fleet(needy()), 0) == ([], [])


def test_the_load_ramps_back():
    devices = fleet(needy())
    cooldowns, _ = planner(share=0).plan([], devices, 0)
    shares = []
    for now_s in (0, 300, 330, 360, 420, 9000):
        apply_shares(cooldowns, devices, now_s)
        shares.append(devices.share[0])
    assert shares == [0, 0, 0.25, 0.5, 1, 1]


def test_the_load_returns_before_the_swing_is_deep():
    (cooldown,), _ = planner().plan([], fleet(needy()), 0)
    shares = [cooldown.share_at(100, 82 - cooled_k) for cooled_k in (0, 7, 8.5, 10, 30)]
    assert shares == pytest.approx([0.5, 0.5, 0.75, 1, 1])


def test_the_worst_go_first_and_the_limits_hold():
    devices = fleet(*(needy(f"hot{n}", 85 - n) for n in range(5)), cool=20)
    starts = []
    for now_s, cooldowns, events in follow(planner(), devices, 9000):
        assert sum(not each.is_over(now_s) for each in cooldowns) <= 2
        starts += [(e.device_ids[0], now_s) for e in events if e.code == "heading_for_throttle"]
    assert [name for name, _ in starts[:5]] == [f"hot{n}" for n in range(5)]
    repeats = [now_s for name, now_s in starts if name == "hot0"]
    assert [later - first for first, later in itertools.pairwise(repeats)] == [3900, 3900]


@pytest.mark.parametrize(
    ("others", "allowed"),
    [([], False), ([gpu("a")], True), ([gpu("a", 88)], False), ([gpu("a", None)], False)],
)
def test_the_capacity_floor_counts_only_devices_that_can_take_load(others, allowed):
    assert bool(planner().plan([], fleet(needy(), *others, cool=0), 0).cooldowns) == allowed


def test_the_effect_is_recorded_once():
    devices, records = fleet(needy()), []
    for now_s, _, events in follow(planner(), devices, 1000):
        devices.temperature_c[0] = 74 if now_s < 200 else 77
        records += events
    _, effect = records
    assert (effect.code, effect.duration_s) == ("cooldown_ended", 300)
    assert effect.numbers == {
        "share": 0.5,
        "start_c": 82,
        "lowest_c": 74,
        "end_c": 77,
        "cooled_k": 5,
    }


def test_the_record_has_the_readings_and_not_their_lagging_mean():
    plan = planner()
    before, after = (fleet(gpu("a", c, recent_c=mean_c, power_w=w)) for c, mean_c, w in STEP)
    cooldowns, _ = plan.start([], before, "a", 0)
    _, (effect,) = plan.end(cooldowns, after, "a", 10)
    assert "from 70.0 to 50.0 °C, and from 600 to 200 W" in effect.reason


@pytest.mark.parametrize("fields", [{"temperature_c": None}, {"age_s": 600}], ids=str)
def test_a_gpu_that_is_not_reporting_needs_force(fields):
    devices = fleet(needy(**fields))
    with pytest.raises(CooldownRefused, match="not reporting"):
        planner().start([], devices, "needy", 0)
    assert planner().start([], devices, "needy", 0, force=True).cooldowns[0].start_c is None


def test_no_effect_is_claimed_for_an_end_that_nobody_saw():
    cooldowns, _ = planner().plan([], fleet(needy()), 0)
    _, (effect,) = planner().plan(cooldowns, fleet(needy(temperature_c=30)), 2000)
    assert "unknown" in effect.reason
    assert effect.numbers == {"share": 0.5, "start_c": 82, "lowest_c": 82}


def test_an_operator_meets_the_limits_unless_forced():
    plan, devices = planner(max_at_once=1), fleet()
    cooldowns, (started,) = plan.start([], devices, "cool0", 0, duration_s=60, share=0, note="fan")
    assert "60 s with no new requests, because an operator asked for it: fan" in started.reason
    with pytest.raises(CooldownRefused, match="already"):
        plan.start(cooldowns, devices, "cool0", 1, force=True)
    with pytest.raises(CooldownRefused, match="max_at_once"):
        plan.start(cooldowns, devices, "cool1", 1)
    with pytest.raises(CooldownRefused, match="capacity_floor"):
        plan.start([], fleet(cool=2), "cool0", 1, share=0)
    assert len(plan.start(cooldowns, devices, "cool1", 1, force=True).cooldowns) == 2


def test_the_planner_does_not_restart_what_an_operator_ended():
    plan, devices = planner(), fleet(needy())
    cooldowns, (ended,) = plan.end(plan.plan([], devices, 0).cooldowns, devices, "needy", 40)
    assert (ended.code, ended.duration_s) == ("ended_by_operator", 40)
    assert cooldowns[0].share_at(100, None) == 0.75
    assert plan.plan(cooldowns, devices, 500) == (cooldowns, [])
    with pytest.raises(CooldownRefused, match="not cooling"):
        plan.end(cooldowns, devices, "needy", 41)


@pytest.mark.parametrize(("key", "value"), [("share", 1), ("duration_s", float("nan"))])
def test_a_bad_setting_is_named(key, value):
    with pytest.raises(ValueError, match=key):
        CooldownSettings(**{key: value})
