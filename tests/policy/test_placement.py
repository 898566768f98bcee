import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.policy.fleets import Pool, gpu
from thermoledger.control.placement.affinity import PrefixIndex, prefix_hashes
from thermoledger.control.placement.placer import DeviceHeat, PlacementSettings, Request
from thermoledger.control.placement.settings import POLICIES, PRIORITIES

DOCUMENT = random.Random(1).randbytes(16_000)


def prompt(text):
    return {"prompt_tokens": len(text) // 4, "prefixes": prefix_hashes(text)}


@pytest.mark.parametrize("policy", POLICIES)
def test_equal_backends_get_equal_shares(policy):
    pool = Pool(*(gpu(name) for name in "abc"), policy=policy)
    assert pool.spread(30) == {"a": 10, "b": 10, "c": 10}


@pytest.mark.parametrize(
    ("policy", "expected"),
    [("round-robin", "owing"), ("least-loaded", "idle"), ("lowest-debt", "busy")],
)
def test_the_literal_policies_follow_their_one_rule(policy, expected):
    devices = gpu("owing", debt_minutes=90), gpu("idle", 86, debt_minutes=50), gpu("busy")
    pool = Pool(*devices, policy=policy)
    pool.start("owing")
    pool.placer.finish(*pool.start("idle"), 0.0)
    pool.start("busy", 40)
    assert pool.pick() == expected


@pytest.mark.parametrize(
    "worse",
    [
        {"temperature_c": 74},
        {"debt_minutes": 200},
        {"budget_used": 0.8},
        {"inlet_c": 40},
        {"throttle_c": 66},
        {"other_headroom_k": 1},
        {"throttling": True},
        {"stuck_slow": True},
        {"temperature_c": None},
        {"age_s": 600},
        {"share": 0.5},
    ],
    ids=str,
)
def test_each_factor_counts_by_itself(worse):
    pool = Pool(gpu("worse", **{"inlet_c": 25} | worse), gpu("better", inlet_c=25))
    assert pool.pick(prompt_tokens=3000) == "better"


def test_heat_is_on_a_fixed_scale():
    assert Pool(gpu("a", 60), gpu("b", 61)).spread(100) == {"a": 50, "b": 50}
    assert Pool(gpu("a", 60), gpu("b", 90)).spread(8)["b"] <= 1
    cool, warm = (Pool(gpu("a", low_c), gpu("b", low_c + 6)).spread(12) for low_c in (35, 70))
    assert (cool["b"], warm["b"] <= 4) == (6, True)


def test_steering_fades_as_the_batches_fill():
    pool = Pool(gpu("a", 60), gpu("b", 90))
    assert 90 <= pool.spread(200)["b"] < 100


def test_steering_fades_in_a_burst_of_prompts_and_the_queues_stay_level():
    pool = Pool(gpu("a", 60), gpu("b", 60), gpu("hot", 86))
    chance = random.Random(1)
    for _ in range(150):
        request = {"prompt_tokens": chance.randint(100, 10_000), "streams": True}
        pool.start(pool.pick(**request), **request)
    queued = [backend.waiting_tokens for backend in pool.backends.values()]
    assert max(queued) - min(queued) <= 10_000


@pytest.mark.parametrize(("max_delay_s", "expected"), [(0.3, "hot"), (0.5, "cool")])
def test_heat_buys_only_so_much_wait(max_delay_s, expected):
    pool = Pool(gpu("hot", 86), gpu("cool", 60), max_delay_s=max_delay_s)
    pool.start("cool", prompt_tokens=2000)  # 0.4 s at the first guess of speed
    assert pool.pick(prompt_tokens=5000) == expected


def test_a_short_queue_beats_few_requests():
    pool = Pool(gpu("one long prompt"), gpu("three short"))
    pool.start("one long prompt", prompt_tokens=50_000)
    pool.start("three short", 3, prompt_tokens=100)
    assert pool.pick() == "three short"
    by_tokens = Pool(gpu("a"), gpu("b"), policy="least-queued")
    by_tokens.start("a", prompt_tokens=500)
    by_tokens.start("b", 3, prompt_tokens=100)
    assert by_tokens.pick() == "b"


def test_a_capped_backend_gets_less():
    placed = Pool(gpu("capped", clock_share=0.4), gpu("free")).spread(100)
    assert 45 <= placed["capped"] <= 48


def test_debt_biases_and_does_not_herd():
    devices = gpu("clear"), gpu("owing", debt_minutes=1400)
    assert 45 <= Pool(*devices).spread(100)["owing"] < 50
    assert Pool(*devices, policy="lowest-debt").spread(100) == {"clear": 100}


def test_a_hot_half_does_not_overload_the_cool_half():
    placed = Pool(*(gpu(str(n), 60 if n < 8 else 76) for n in range(16))).spread(800)
    assert 50 < placed["0"] <= 56


def test_a_weight_of_zero_ignores_heat():
    pool = Pool(gpu("hot", 86, debt_minutes=900), gpu("cool"), heat_weight=0)
    assert pool.spread(20) == {"hot": 10, "cool": 10}


def test_a_hot_backend_gets_the_short_prompts():
    pool = Pool(gpu("hot", 77), gpu("cool", 72))
    pool.start("cool", 2)
    assert [pool.pick(prompt_tokens=n) for n in (50, 20_000)] == ["hot", "cool"]


@pytest.mark.parametrize("worst", [gpu("a2", 85), DeviceHeat(id="a2"), gpu("a2", share=0)])
def test_a_backend_is_as_hot_as_its_worst_gpu(worst):
    devices = gpu("a1", 40), worst, gpu("b1", 66), gpu("b2", 66)
    pool = Pool(*devices, groups={"a": ["a1", "a2"], "b": ["b1", "b2"]})
    placed = pool.spread(6)
    assert placed["a"] <= placed["b"] / 1.8


def test_without_news_it_goes_on_by_load():
    pool = Pool(gpu("hot", 86), gpu("cooling", share=0), gpu("cool"))
    assert pool.spread(3) == {"cool": 3}
    assert pool.spread(27, now_s=200) == {"hot": 10, "cooling": 10, "cool": 7}
    assert pool.choose(200).code == "load_only"


def test_high_priority_takes_the_lowest_debt_that_has_room():
    pool = Pool(gpu("owing", debt_minutes=400), gpu("clear"))
    pool.start("owing", 4)
    pool.start("clear", 5)
    assert [pool.pick(priority=each) for each in ("normal", "high")] == ["owing", "clear"]
    pool.placer.set_limit(pool.backends["clear"], 5)
    assert pool.pick(priority="high") == "owing"


def test_high_priority_puts_safety_before_debt():
    pool = Pool(gpu("about to throttle", 85), gpu("owing", debt_minutes=400))
    decision = pool.choose(priority="high", prompt_tokens=3000)
    assert (decision.backend.name, decision.code) == ("owing", "safest")


@pytest.mark.parametrize("policy", POLICIES)
def test_low_priority_yields_first(policy):
    pool = Pool(gpu("a"), policy=policy)
    pool.placer.set_limit(pool.backends["a"], 4)
    assert pool.spread(3, priority="low") == {"a": 3}
    assert pool.choose(priority="low").code == "yielded"
    assert pool.spread(1) == {"a": 1}
    assert {pool.choose(priority=each).code for each in PRIORITIES} == {"no_room"}


@pytest.mark.parametrize("policy", POLICIES)
def test_a_drained_backend_serves_only_when_no_other_can(policy):
    pool = Pool(gpu("drained", share=0), gpu("other"), policy=policy)
    pool.placer.set_limit(pool.backends["other"], 50)
    assert pool.spread(50) == {"other": 50}
    assert pool.pick() == "drained"


@pytest.mark.parametrize("policy", ["thermal", "least-loaded"])
def test_a_cooldown_sets_the_share(policy):
    pool = Pool(gpu("cooling", share=0.5), gpu("other"), policy=policy)
    assert pool.spread(90) == {"cooling": 30, "other": 60}


@pytest.mark.parametrize("count", [2, 256])
def test_a_conversation_follows_its_cache_until_that_backend_is_hot(count):
    pool = Pool(*(gpu(str(n)) for n in range(count)))
    for name in pool.backends:
        pool.start(name, 4)
    pool.start("1", **prompt(DOCUMENT))
    follow_up = prompt(DOCUMENT + b"And then?")
    decision = pool.choose(30.0, **follow_up)
    assert (decision.backend.name, decision.code) == ("1", "prefix_cached")
    assert decision.cached_tokens == 3072
    assert pool.pick(30.0, **prompt(DOCUMENT[::-1])) != "1"
    pool.placer.observe([gpu("1", 86)], 30.0)
    assert pool.pick(30.0, **follow_up) != "1"


def test_one_shared_prompt_does_not_herd():
    placed = Pool(*(gpu(name) for name in "abcd")).spread(80, **prompt(DOCUMENT))
    assert all(17 <= placed[name] <= 23 for name in "abcd")


def test_a_new_backend_does_not_inherit_the_cache_of_a_removed_one():
    pool = Pool(gpu("old"), gpu("other"))
    (ticket,) = pool.start("old", **prompt(DOCUMENT))
    pool.placer.remove_backend(pool.backends.pop("old"))
    pool.backends["new"] = pool.placer.add_backend("new")
    pool.placer.finish(ticket, 1.0)
    assert pool.choose(1.0, **prompt(DOCUMENT)).cached_tokens == 0


def test_the_prefix_index_is_bounded_and_keeps_models_apart():
    index = PrefixIndex(capacity=100)
    for model in range(200):
        assert index.record(prefix_hashes(DOCUMENT, model), 1) == 0
    assert len(index) == 100
    assert index.matches(prefix_hashes(DOCUMENT, 199)) == [(1, 3072)]
    assert index.matches(prefix_hashes(DOCUMENT, 0)) == []


def test_shadow_mode_routes_by_load_and_records_the_policy():
    pool = Pool(gpu("hot", 86, share=0), gpu("cool"), shadow=True)
    pool.start("cool")
    decision = pool.choose()
    assert (decision.backend.name, decision.code) == ("hot", "shadow")
    assert (decision.shadow.backend.name, decision.shadow.code) == ("cool", "load_and_heat")


def test_a_reason_has_a_sentence_and_its_figures():
    assert Pool(gpu("a", 70, debt_minutes=12.34)).choose().reason == (
        "it had the best balance of load, headroom and history "
        "(outstanding=0, headroom_k=17, debt_minutes=12.3)"
    )
    assert Pool().choose().code == "no_backend"


@pytest.mark.parametrize(
    "key", ["heat_weight", "max_delay_s", "affinity_weight", "throttle_c", "stale_after_s"]
)
@pytest.mark.parametrize("value", [-1.0, float("nan"), float("inf")])
def test_a_bad_setting_is_named(key, value):
    with pytest.raises(ValueError, match=key):
        PlacementSettings(**{key: value})


@given(
    st.sampled_from(POLICIES),
    st.lists(
        st.tuples(st.none() | st.floats(-40, 150), st.none() | st.integers(0, 3), st.floats(0, 1)),
        min_size=1,
        max_size=24,
    ),
    st.randoms(use_true_random=True),
)
def test_limits_hold_and_room_is_never_wasted(policy, fleet, chance):
    pool = Pool(
        *(gpu(str(n), heat_c, share=share) for n, (heat_c, _, share) in enumerate(fleet)),
        policy=policy,
    )
    backends = list(pool.backends.values())
    for backend, (_, limit, _) in zip(backends, fleet, strict=True):
        pool.placer.set_limit(backend, limit)
    running = []
    for now_s in range(0, 120, 2):
        healthy = chance.sample(backends, chance.randint(1, len(backends)))
        text = DOCUMENT[: chance.randrange(len(DOCUMENT))]
        request = Request(priority=chance.choice(["high", "normal"]), streams=True, **prompt(text))
        backend = pool.placer.choose(healthy, request, now_s).backend
        roomy = [each for each in healthy if each.outstanding < each.limit]
        assert backend in roomy if roomy else backend is None
        if backend:
            running.append(pool.placer.begin(backend, request, now_s))
        if running:
            report = chance.choice([pool.placer.first_token, pool.placer.finish])
            report(chance.choice(running), now_s + 1)
    for ticket in running:
        pool.placer.finish(ticket, 200.0)
    assert {(b.outstanding, b.waiting_streams, b.squared_ages(200)) for b in backends} == {
        (0, 0, 0)
    }


def test_the_manuals_example_runs():
    manual = (Path(__file__).parents[2] / "docs/placement.md").read_text()
    names = {}
    exec(manual.partition("```python\n")[2].partition("```")[0], names)
    assert (names["decision"].backend.name, names["decision"].backend.outstanding) == ("b", 0)
