from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tests.support.figures import figures_of, finding
from thermoledger.control.incidents.decisions import decision_on, incidents_of
from thermoledger.ledger.ledger import open_ledger
from thermoledger.model.devices import gpu_device
from thermoledger.model.topology import Position
from thermoledger.server.state import incidents as server_incidents

WARM_LOOP = replace(finding("zone_drift", "inlet"), scope="loop", evidence={"hotter_k": 5})
HOT_HOST, SLOWED = finding("hot_peer", "host"), finding("overheating", "slowed")
PASTE = replace(finding("cooling_drift", "paste"), evidence={"hotter_k": 4}, since_s=50)


def fleet(*faults):
    """Two racks of four hosts of two GPUs. Loop A takes the even hosts of both racks."""
    gpus = []
    for host in range(8):
        for index in range(2):
            label = f"n{host}/gpu{index}"
            own = [f for names, f in faults if any(label.startswith(n) for n in names.split())]
            gpu = figures_of(gpu_device(host=f"n{host}", index=index), {"die": 70}, own)
            gpu.diagnosis.position = Position(rack=f"r{host // 4}", loop="AB"[host % 2], zone="z")
            gpus.append(gpu)
    return gpus


OWN_INLET = replace(finding("cooling_drift", "position"), evidence={"hotter_k": 5.5})
LOOP_A = "n0 n2 n4 n6"
CASES = {
    "a failed fan and all its symptoms": (
        [("n1/gpu0", f) for f in (finding("fan_fault"), SLOWED, PASTE, finding("hot_peer"))],
        {("fan_fault", "n1/gpu0", 1)},
    ),
    "a loop that drifted, with a card that has no baseline yet": (
        [("n0 n2 n4 n6/gpu0", WARM_LOOP), ("n6/gpu1 n0", SLOWED), ("n2", HOT_HOST)],
        {("zone_drift", "loop A", 8)},
    ),
    "a loop that was always warm": ([("n0 n2 n4", HOT_HOST)], {("hot_peer", "loop A", 6)}),
    "a whole rack": ([("n0 n1 n2 n3", HOT_HOST)], {("hot_peer", "rack r0", 8)}),
    "two hosts with nothing in common": (
        [("n0 n5", HOT_HOST)],
        {("hot_peer", "n0", 2), ("hot_peer", "n5", 2)},
    ),
    "dry paste in a warm loop": (
        [(LOOP_A, WARM_LOOP), ("n0/gpu1", SLOWED), ("n0/gpu1", PASTE)],
        {("zone_drift", "loop A", 8), ("cooling_drift", "n0/gpu1", 1)},
    ),
    "hosts of a warm loop whose neighbours are on another": (
        [
            (LOOP_A, WARM_LOOP),
            ("n0 n2", OWN_INLET),
            ("n4/gpu0", replace(OWN_INLET, evidence={"hotter_k": 12})),
        ],
        {("zone_drift", "loop A", 8), ("cooling_drift", "n4/gpu0", 1)},
    ),
    "a host's airflow in a warm loop": (
        [("n0 n2 n4", WARM_LOOP), ("n6", replace(finding("zone_drift", "airflow"), scope="host"))],
        {("zone_drift", "loop A", 6), ("zone_drift", "n6", 2)},
    ),
    "dry paste on several hosts": (
        [("n0/gpu0 n2/gpu0 n4", PASTE)],
        {
            ("cooling_drift", "n0/gpu0", 1),
            ("cooling_drift", "n2/gpu0", 1),
            ("cooling_drift", "n4", 2),
        },
    ),
    "links have nothing to do with paste": (
        [("n0/gpu0", PASTE), ("n0/gpu0", finding("fabric_drift"))],
        {("cooling_drift", "n0/gpu0", 1), ("fabric_drift", "n0/gpu0", 1)},
    ),
    "lost after overheating": (
        [("n3/gpu1", finding("missing")), ("n3/gpu1", SLOWED)],
        {("missing", "n3/gpu1", 1)},
    ),
    "every exporter is away": ([("n", finding("missing", "host"))], {("missing", "zone z", 16)}),
    "a job that is due is no incident": ([("n0", finding("maintenance_due"))], set()),
}


@pytest.mark.parametrize("case", CASES)
def test_one_cause_in_one_place_is_one_incident(case):
    faults, expected = CASES[case]
    found = incidents_of(fleet(*faults))
    assert {(each.kind, each.place, len(each.device_ids)) for each in found} == expected
    assert len({each.id for each in found}) == len(expected)
    assert incidents_of(fleet(*faults)[::-1]) == found


def test_they_are_ranked_by_severity_and_then_by_cost():
    gpus = fleet(
        ("n1/gpu0", finding("fatigue_budget")),
        ("n3/gpu0", PASTE),
        (LOOP_A, WARM_LOOP),
        ("n5/gpu0", SLOWED),
        ("n7/gpu0", finding("missing")),
    )
    gpus[10].period = replace(gpus[10].period, covered_s=86_400, thermal_throttle_s=43_200)
    found = incidents_of(gpus)
    assert [each.place for each in found] == ["n7/gpu0", "n5/gpu0", "loop A", "n3/gpu0", "n1/gpu0"]
    assert [round(each.lost_gpu_hours_per_day) for each in found] == [24, 3, 0, 0, 0]


def after(action, before, now, until_s=None):
    (incident,) = incidents_of(fleet(*before))
    (later,) = incidents_of(fleet(*now), [decision_on(incident, action, 100, until_s)], 200)
    return later


ONE = [("n0/gpu0", PASTE)]


@pytest.mark.parametrize(("action", "until_s"), [("ack", None), ("silence", 300)])
@pytest.mark.parametrize(
    ("now", "is_worse"),
    [
        (ONE, False),
        ([("n0/gpu0", replace(PASTE, evidence={"hotter_k": 6}))], False),
        ([("n0/gpu0", replace(PASTE, evidence={"hotter_k": 8}))], True),
        ([*ONE, ("n0/gpu0", SLOWED)], True),
        ([("n0", PASTE)], True),
    ],
)
def test_it_reopens_only_when_clearly_worse(action, until_s, now, is_worse):
    assert (after(action, ONE, now, until_s).state == "open") == is_worse


def test_a_silence_runs_out_and_a_decision_outlasts_a_shrinking_incident():
    assert after("silence", ONE, ONE, 199).state == "open"
    assert after("ack", [("n0", PASTE)], ONE).state == "acknowledged"


def test_a_server_remembers_that_it_got_worse_and_forgets_once_it_has_ended(tmp_path, monkeypatch):
    def state_with(*faults):
        gpus = fleet(*faults)
        live.all_figures, live.diagnosis = lambda _: gpus, {"new": object()}
        incidents.follow()
        return [each.state for each in incidents.current()]

    monkeypatch.setattr(server_incidents, "ENDED_AFTER_S", 0.0)
    live = SimpleNamespace(is_leader=True, ready=SimpleNamespace(is_set=lambda: True))
    with open_ledger(tmp_path) as ledger:
        incidents = server_incidents.Incidents(ledger, live)
        assert incidents.current() is None
        for interlude in ([*ONE, ("n0/gpu0", SLOWED)], []):
            state_with(*ONE)
            assert incidents.decide("n0/gpu0", "ack", None, "").state == "acknowledged"
            assert state_with(*ONE) == ["acknowledged"]
            state_with(*interlude)
            assert state_with(*ONE) == ["open"]
