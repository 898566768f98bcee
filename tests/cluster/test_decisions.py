import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.cluster.rig import gpu
from thermoledger.control.cluster.alerts import Notices, alerts_of
from thermoledger.control.cluster.balancer_weights import lowered_weights
from thermoledger.control.cluster.marks import OVERRULED_S, Node, Planner, gpus_by_node
from thermoledger.control.incidents.decisions import incidents_of
from thermoledger.control.triage import is_alarming
from thermoledger.diagnosis.kinds import KINDS
from thermoledger.model.backend_heat import BackendHeat

NOBODY = frozenset()


def nodes(count, *marked, **fields):
    return [
        Node(name=f"n{n}", **({"mark": "x", **fields} if f"n{n}" in marked else {}))
        for n in range(count)
    ]


def fleet(*debts):
    return [gpu(f"n{n}", debt) for n, debt in enumerate(debts)]


def planner(share=0.5, hold_s=600):
    return Planner(share, hold_s, ("missing", "hot_peer"), 60)


def test_findings_go_before_debt_and_the_rest_is_held_back():
    gpus = [gpu("n0", 900), gpu("n1", 0, "hot_peer"), gpu("n2", None, "missing"), gpu("n3", 59)]
    plan = planner().plan(nodes(4), gpus, NOBODY, 0)
    assert [(name, c.code) for name, c in plan.put.items()] == [
        ("n2", "missing"),
        ("n1", "hot_peer"),
    ]
    assert list(plan.held_back) == ["n0"]


def test_nodes_without_gpus_do_not_raise_the_cap():
    assert len(planner(0.5).plan(nodes(100), fleet(90, 90, 90), NOBODY, 0).put) == 1


def test_a_silent_exporter_and_unknown_debt_mark_nothing():
    gpus = [gpu("n0", None, "missing", cause="host"), gpu("n1", 0, "fatigue_budget")]
    assert planner(1).plan(nodes(2), gpus, NOBODY, 0).put == {}


def test_only_clearly_more_debt_takes_a_marked_nodes_place():
    assert list(planner().plan(nodes(2, "n0"), fleet(100, 120), NOBODY, 0).put) == ["n0"]
    plan = planner().plan(nodes(2, "n0"), fleet(100, 130), NOBODY, 0)
    assert (list(plan.lift), list(plan.put)) == (["n0"], ["n1"])


def test_a_mark_outlasts_its_cause_by_the_hold():
    own, marked = planner(), nodes(2, "n0")
    steps = [(0, 0), (500, 90), (600, 0), (1199, 0), (1200, 0)]
    lifted = [bool(own.plan(marked, fleet(debt, 0), NOBODY, now_s).lift) for now_s, debt in steps]
    assert lifted == [False, False, False, False, True]


def test_a_pause_an_expiry_and_a_lower_cap_lift_at_once():
    assert planner().plan(nodes(2, "n0"), fleet(90, 0), {"n0"}, 0).lift.keys() == {"n0"}
    assert planner().plan(nodes(2, "n0", expires_s=5), fleet(0, 0), NOBODY, 5).lift.keys() == {"n0"}
    assert planner(0).plan(nodes(2, "n0", "n1"), fleet(90, 0), NOBODY, 0).lift.keys() == {
        "n0",
        "n1",
    }


def test_a_new_ledger_adds_nothing_until_it_knows_the_marked_nodes():
    own, marked = planner(), nodes(4, "n3")
    plan = own.plan(marked, fleet(90, 0), NOBODY, 0)
    assert (plan.lift, plan.put) == ({}, {})
    plan = own.plan(marked, fleet(90, 0), NOBODY, 600)
    assert (list(plan.lift), list(plan.put)) == (["n3"], ["n0"])


def test_a_mark_that_somebody_removed_stays_off_for_an_hour():
    own = planner()
    own.expect({"n0"})
    assert not own.plan(nodes(2), fleet(90, 0), NOBODY, 0).put
    assert not own.plan(nodes(2), fleet(90, 0), NOBODY, OVERRULED_S - 1).put
    assert own.plan(nodes(2), fleet(90, 0), NOBODY, OVERRULED_S).put


@given(
    st.lists(st.tuples(st.sampled_from([None, 0, 70, 500]), *[st.booleans()] * 3), max_size=30),
    st.sampled_from([0, 0.1, 0.3, 0.5, 1]),
)
def test_the_cap_holds_whatever_the_state(rows, share):
    known = [
        Node(name=f"n{n}", mark="x" if marked else None, taken=taken and not marked)
        for n, (_, marked, taken, _) in enumerate(rows)
    ]
    paused = {f"n{n}" for n, row in enumerate(rows) if row[3]}
    plan = planner(share).plan(known, fleet(*(row[0] for row in rows)), paused, 0)
    marked = {node.name for node in known if node.mark}
    after = marked - plan.lift.keys() | plan.put.keys()
    assert len(after) <= share * len(rows) + 1e-6
    assert plan.lift.keys() <= marked
    assert not after & (paused | {node.name for node in known if node.taken})


@pytest.mark.parametrize(
    ("host", "node"),
    [
        ("a.east", "a.east"),
        ("A.East", "a.east"),
        ("a", None),
        ("a.north", None),
        ("b.east", "b"),
        ("c", "c.east"),
        ("10.0.0.1", "b"),
        ("10.0.0.9", None),
        ("10", None),
        (None, None),
    ],
)
def test_hosts_are_matched_to_nodes_only_where_it_is_certain(host, node):
    known = [Node(name=name) for name in ("a.east", "a.west", "c.east")]
    known.append(Node(name="b", aliases=("10.0.0.1",)))
    assert list(gpus_by_node(known, [gpu(host)])) == ([node] if node else [])


def percents(backends, lowered=NOBODY, max_share=0.5):
    heats = {
        name: BackendHeat(reason="", weight=own[0], share=own[1], device_ids=(name,))
        if own
        else BackendHeat(reason="")
        for name, own in backends.items()
    }
    return {name: w.percent for name, w in lowered_weights(heats, lowered, max_share).items()}


def test_weights_are_relative_to_the_median_known_backend():
    assert percents({"a": (0.4, 1), "b": (0.4, 1)}) == {}
    assert percents({"a": (0.4, 1), "b": (0.8, 1), "stranger": None}) == {"a": 50}


def test_a_cooldown_goes_first_under_the_cap_and_never_reaches_zero():
    assert percents({"hot": (0.2, 1), "cooling": (1, 0.5), "cool": (1, 1)}) == {"cooling": 50}
    assert percents({"a": (1, 0), "b": (1, 1)}) == {"a": 1}


def test_a_weight_near_full_does_not_flicker():
    backends = {"a": (0.9, 1), "b": (1, 1)}
    assert (percents(backends), percents(backends, {"a"})) == ({}, {"a": 90})


def test_an_alerts_end_is_sent_until_it_is_delivered_or_has_lapsed():
    firing = alerts_of(
        incidents_of([gpu("n1", 0, "hot_peer", "fabric_drift")]), [], ["hot_peer"], {"a": "b"}
    )
    notices = Notices(900)
    (alert,) = notices.due(firing, 0)
    assert alert["annotations"]["description"] == "hot_peer!"
    assert (alert["labels"]["a"], alert["endsAt"][11:19]) == ("b", "00:15:00")
    notices.delivered(firing)
    for now_s in (60, 120):
        (alert,) = notices.due({}, now_s)
        assert (alert["startsAt"][11:19], alert["endsAt"][11:19]) == (
            "00:00:00",
            f"00:0{now_s // 60}:00",
        )
    notices.delivered({})
    assert notices.due({}, 180) == []
    notices.due(alerts_of(incidents_of([gpu(None, 0, "missing")]), [], KINDS, {}), 200)
    assert notices.due({}, 1100) == []


def test_a_critical_verdict_is_an_alert_in_its_own_words():
    hot = gpu("n1")
    hot.present.now = {"die": 88}  # as some cards run by design
    assert not is_alarming(hot)
    hot.present.now = {"die": 98}
    assert is_alarming(hot)
    ((labels, annotations),) = alerts_of([], [hot], KINDS, {}).items()
    assert dict(labels)["alertname"] == "ThermoledgerCritical"
    assert annotations["description"].startswith("Its die is at 98 °C now")
