"""Events, put together into episodes."""

from dataclasses import replace

import pytest

from thermoledger.control.cluster.balancer_weights import Weight, weight_events
from thermoledger.ledger.ledger import open_ledger
from thermoledger.model.events import Event
from thermoledger.pages.actions.listing import actions_of
from thermoledger.pages.actions.reading import MAX_EVENTS, read_period
from thermoledger.pages.actions.traffic import traffic_of
from thermoledger.store import events


def spans(*events):
    return [(a.title, a.start_s, a.end_s, a.cost) for a in actions_of(events, 1000)]


def guard(time_s, code, reason=None, device="", **numbers):
    ids = (device,) if device else ()
    return Event(time_s, "guard", code, reason or code, "node", ids, numbers=numbers)


def ran(time_s, rung, what, code="action_done"):
    """As every release has stored it, with no subject."""
    if code == "action_failed":
        return guard(time_s, code, f"On {rung}, try 3 to {what} failed: it exited with 1.")
    return guard(time_s, code, f"On {rung}, {what}: done.")


def cap(time_s, why, device="GPU-a", mhz=1400):
    reason = f"Set the clock cap of {device} to {mhz} MHz: {why}."
    return guard(time_s, "clock_set", reason, device, value=mhz)


ALARM = guard(10, "warning"), guard(20, "critical", temperature_c=96)
STOP, START = "run docker stop vllm", "run docker start vllm"
STOPPED, RECOVERY = guard(21, "engine_stopped"), guard(70, "recovery")


@pytest.mark.parametrize(
    ("told", "end_s", "cost"),
    [
        ([RECOVERY], 70, "None: it only warned"),
        ([guard(30, "stopped")], 30, "None: it only warned"),
        (
            [ran(21, "critical", STOP), RECOVERY, ran(71, "recovery", START)],
            71,
            "Engine down for 50 s",
        ),
        (
            [
                ran(11, "warning", "run say"),
                ran(21, "critical", STOP, "action_failed"),
                RECOVERY,
                ran(71, "recovery", START),
            ],
            71,
            "No downtime: the stop failed",
        ),
        (
            [
                ran(21, "critical", STOP),
                RECOVERY,
                ran(71, "recovery", "run say"),
                ran(75, "recovery", START, "action_failed"),
            ],
            None,
            "Engine down for 16.3 min so far",
        ),
        (
            [
                ran(21, "critical", "stop a.service"),
                RECOVERY,
                ran(81, "recovery", "start a.service", "action_undone"),
            ],
            81,
            "Engine down for 60 s",
        ),
        (
            [
                ran(11, "warning", "PUT a"),
                RECOVERY,
                ran(71, "recovery", "DELETE a", "action_undone"),
            ],
            71,
            "Its action held for 60 s",
        ),
        (
            [ran(21, "critical", "run shed", "action_failed"), RECOVERY],
            70,
            "None: nothing that it tried worked",
        ),
        (
            [ran(11, "warning", "notify a"), RECOVERY, ran(71, "recovery", "notify a")],
            71,
            "Unknown: it reported no stop and no cap",
        ),
        ([STOPPED], None, "Engine down for 16.3 min so far"),
        ([STOPPED, guard(30, "stopped")], 30, "Engine stopped, and no start was reported"),
        (
            [STOPPED, RECOVERY, guard(75, "action_owed"), guard(621, "engine_started", down_s=600)],
            621,
            "Engine down for 10 min",
        ),
        (
            [
                STOPPED,
                guard(30, "stopped"),
                guard(200, "resumed"),
                guard(201, "warning"),
                guard(320, "recovery"),
                guard(321, "engine_started", down_s=300),
            ],
            321,
            "Engine down for 5 min",
        ),
        (
            [
                cap(21, "the action on critical"),
                RECOVERY,
                guard(71, "clock_restored", device="GPU-a"),
            ],
            70,
            "49 s under a limit",
        ),
    ],
)
def test_an_episode_costs_what_really_happened(told, end_s, cost):
    assert spans(*ALARM, *told) == [("Guard alarm", 10, end_s, cost)]


def test_an_episode_whose_end_was_lost_does_not_swallow_the_next():
    later, earlier = actions_of([*ALARM, guard(500, "warning")], 1000)
    assert (later.title, later.start_s, later.end_s) == ("Guard warning", 500, None)
    assert (earlier.end_s, earlier.outcome) == (20, "Its end was not reported.")
    assert (earlier.peak_c, earlier.peak_is_final) == (96, False)


def test_a_fixed_cap_and_a_ceiling_are_apart_from_each_other_and_from_an_episode():
    ceiling = "the ledger's ceiling is 73 °C"
    leases = [
        guard(2, "ceiling_leased", device=key, ceiling_c=c) for key, c in (("a", 73), ("b", 81))
    ]
    caps = [cap(1, "the fixed cap", mhz=1800), cap(5, ceiling), cap(35, ceiling, mhz=1200)]
    told = [*leases, *caps, cap(50, "the fixed cap", mhz=1800), guard(10, "warning"), RECOVERY]
    assert spans(*told) == [
        ("Fixed cap", 50, None, "15.8 min under a limit, down to 1800 MHz"),
        ("Guard warning", 10, 70, "40 s under a limit"),
        ("Held at its ceiling", 5, 50, "45 s under a limit, down to 1200 MHz"),
        ("Ceiling set", 2, 2, None),
        ("Fixed cap", 1, 5, "4 s under a limit, down to 1800 MHz"),
    ]


def test_a_device_gets_its_hosts_whole_episode_behind_any_number_of_caps(tmp_path):
    hot = guard(10, "critical", device="GPU-hot", temperature_c=96)
    stopped = replace(STOPPED, device_ids=("GPU-hot", "GPU-a"))
    caps = [cap(100 + n / 10, "the governor holds 80 °C") for n in range(MAX_EVENTS + 1)]
    with open_ledger(tmp_path) as ledger, ledger.database.writing() as connection:
        events.add(connection, [hot, stopped, *caps])
        period = read_period(connection, 50, 1000, "GPU-a", "node", with_traffic=False)
    assert [(a.title, a.peak_c) for a in period.actions] == [
        ("Governor", None),
        ("Guard alarm", 96),
    ]
    assert period.cut_kinds == {"ceiling"}


def test_a_gateways_weight_is_one_action_until_it_is_restored():
    low = {"a": Weight(50, "hot")}
    changes = ({}, low, {}, False, 10), (low, {}, {}, False, 40), ({}, low, {}, True, 50)
    assert spans(*(event for each in changes for event in weight_events("Dynamo", *each))) == [
        ("Gateway", 50, None, "None: a dry run"),
        ("Gateway", 10, 40, "30 s with less traffic"),
    ]


def test_a_backend_is_restricted_until_its_next_state():
    codes = {10: "guard_warning", 30: "guard_critical", 40: "backend_down", 80: "guard_normal"}
    told = [Event(time_s, "traffic", code, "", subject="a") for time_s, code in codes.items()]
    assert spans(*told) == [
        ("Router", 40, None, "16 min out of rotation"),
        ("Router", 30, 80, "50 s with no new requests"),
        ("Router", 10, 30, "20 s under a guard's limit"),
    ]


def test_backends_that_are_restricted_together_make_one_action():
    told = [Event(10, "traffic", "guard_warning", "", None, (name,), name) for name in "abc"]
    (action,) = actions_of(told, 20)
    assert (action.subject, action.device_ids) == ("3 backends", ("a", "b", "c"))


def test_shares_are_weighted_by_time_and_unknown_where_none_was_reported():
    told = [
        Event(start_s, "traffic", "share", "", subject="a", duration_s=s, numbers={"share": share})
        for start_s, s, share in ((0, 75, 0.2), (75, 25, 0.6))
    ]
    assert traffic_of(told, 0, 300, 3)[0]["shares"] == [0.3, None, None]


def test_a_backend_with_many_short_prompts_has_a_small_share():
    numbers = {"share": 0.6, "prompt_share": 0.1}
    told = [Event(0, "traffic", "share", "", subject="a", duration_s=60, numbers=numbers)]
    assert traffic_of(told, 0, 60, 1)[0]["shares"] == [0.1]
