import pytest

from tests.support.series import GPU
from thermoledger.ledger.recording.source_arbitration import SourceArbiter
from thermoledger.model.readings import Reading


def recorded(exporter, guard, seconds=300):
    """Each gives its values at a second. Returns the disagreements, and who led when."""
    arbiter, led = SourceArbiter(), {}
    for second in range(0, seconds, 5):
        for name, values, time_s in (("exporter", exporter, second), ("guard", guard, second + 1)):
            if "die" in arbiter.sift(name, Reading(GPU, time_s, values(time_s)), 5)[1]:
                led[second] = name
    return arbiter.disagreements(), led


def steady(die_c):
    return lambda _: {"die": die_c, "power_w": 100}


def live(die_c):
    return lambda second: {"die": die_c, "power_w": 300 + second}


@pytest.mark.parametrize(
    ("exporter", "guard", "winner"),
    [
        (steady(45), live(95), "guard"),
        (steady(95), live(45), "guard"),
        (steady(45), steady(95), "guard"),
        (live(45), live(95), "guard"),
        (live(45), steady(95), "exporter"),
        (live(95), live(45), "exporter"),
    ],
)
def test_of_two_sources_that_disagree_the_live_one_wins_else_the_hotter(exporter, guard, winner):
    (words,), led = recorded(exporter, guard)
    assert all(part in words for part in ("node-1/gpu0", "45 °C", "95 °C"))
    assert {name for second, name in led.items() if second >= 15} == {winner}


def test_an_exporter_that_is_only_slow_does_not_take_turns_with_the_guard():
    def guard(second):
        return {"die": 85 if second // 100 % 2 else 45, "power_w": 300 + second}

    words, led = recorded(lambda second: guard(second // 30 * 30), guard, 990)
    leaders = list(led.values())
    assert (words, sorted(leaders)) == ([], leaders)
