import pytest
from hypothesis import given
from hypothesis import strategies as st

from thermoledger.control.guard.sensors import Sample, SensorWatch
from thermoledger.control.guard.settings import BandSettings
from thermoledger.guard.settings import GuardSettings
from thermoledger.model.devices import Limits, gpu_device, host_device
from thermoledger.model.readings import Reading

GB10 = gpu_device(uuid="GPU-1", name="NVIDIA GB10")
HOST = host_device("spark")


class Node:
    def __init__(self, **settings):
        self.sensors = SensorWatch(GuardSettings(**{"hold_s": 3, **settings}))
        self.now_s = 0
        self.rungs = []
        self.codes = []

    def poll(self, die=None, *, times=1, device=GB10, gpu=None, **zones):
        for _ in range(times):
            self.now_s += 1
            values = gpu or ({} if die is None else {"die": die})
            board = {f"board/{name}": value for name, value in zones.items()}
            readings = [Reading(device, 0, values), Reading(HOST, 0, board)]
            samples = [Sample(each, self.now_s, 1.5) for each in readings if each.values]
            steps = self.sensors.observe(self.now_s, samples)
            self.rungs += [step.rung for step in steps if step.rung]
            self.codes += [step.code for step in steps]
        return self.sensors.ladder.state

    def bands(self):
        watches = self.sensors.ladder.watches.items()
        return {each.channel: (w.band.warn_c, w.band.critical_c) for each, w in watches}


def test_each_rung_begins_at_its_level_on_the_second_reading():
    node = Node()
    states = [node.poll(die) for die in (74, 74, 75, 75, 81, 81, 82, 82)]
    assert states == ["normal"] * 3 + ["warning"] * 4 + ["critical"]


def test_recovery_needs_the_hysteresis_and_then_the_whole_hold():
    node = Node()
    node.poll(90, times=2)
    assert node.poll(71, times=50) == "critical"
    assert [node.poll(70) for _ in range(5)] == ["critical"] * 4 + ["normal"]
    assert node.rungs == ["warning", "critical", "recovery"]


def test_renewed_heat_restarts_the_hold():
    node = Node()
    for _ in range(10):
        node.poll(83, times=2)
        node.poll(60, times=3)
    assert node.rungs == ["warning", "critical"]


def test_heat_that_outlasts_the_actions_raises_the_alarm_each_minute():
    node = Node()
    node.poll(90, times=125)
    node.poll(78, times=300)
    assert node.codes == ["warning", "critical", "still_critical", "still_critical"]
    node.poll(90, times=2)
    assert node.codes[4:] == ["still_critical"]


@pytest.mark.parametrize("wild_c", [149, 345, 0, -5, float("nan")])
def test_one_wild_reading_triggers_nothing(wild_c):
    node = Node()
    assert {node.poll(die) for die in (60, 60, wild_c, 60, 60, wild_c, 60)} == {"normal"}


def test_wild_readings_on_different_sensors_do_not_confirm_each_other():
    node = Node()
    for a, b in ((60, 60), (120, 60), (60, 120), (60, 60)):
        assert node.poll(60, A=a, B=b) == "normal"


def test_one_cold_reading_does_not_end_an_episode():
    node = Node(hold_s=0)
    node.poll(90, times=3)
    assert {node.poll(die) for die in (30, 90, 90)} == {"critical"}


@pytest.mark.parametrize("lie_c", [None, 0, -1, 345])
def test_a_sensor_that_fails_while_hot_is_blind_and_never_cool(lie_c):
    node = Node()
    node.poll(90, times=2)
    assert [node.poll(lie_c) for _ in range(2)] == ["critical", "blind"]
    assert node.poll(lie_c, times=100) == "blind"
    assert node.poll(60, times=6) == "normal"
    assert node.rungs == ["warning", "critical", "blind", "recovery"]


def test_losing_the_hot_zone_is_not_cooling_but_losing_a_cool_one_is_borne():
    node = Node()
    node.poll(60, A=60, B=60, C=60, times=2)
    assert node.poll(60, A=60, B=60, times=9) == "normal"
    node.poll(60, A=96, B=60, times=2)
    assert node.poll(60, B=60, times=20) == "blind"
    assert "recovery" not in node.rungs


def test_heat_still_counts_while_another_sensor_is_lost():
    node = Node()
    node.poll(60, A=60, times=2)
    assert node.poll(A=60, times=2) == "blind"
    assert node.poll(A=96, times=2) == "critical"
    assert node.rungs == ["blind", "warning", "critical"]


def test_a_gpu_that_never_gives_its_temperature_is_blind():
    assert Node().poll(gpu={"power_w": 50}, A=60, times=3) == "blind"


def test_time_in_which_nobody_looked_does_not_count_towards_the_hold():
    node = Node(hold_s=60)
    node.poll(90, times=2)
    node.poll(60, times=2)
    node.now_s += 3600
    assert node.poll(60) == "critical"


@given(st.lists(st.tuples(st.sampled_from([None, 0, 60, 72, 78, 90]), st.integers(1, 8))))
def test_each_rung_comes_once_per_episode_and_in_order(stretches):
    node = Node()
    for die, times in [*stretches, (60, 8)]:
        node.poll(die, times=times)
    *episodes, rest = " ".join(node.rungs).split("recovery")
    assert not rest
    for rungs in map(str.split, episodes):
        assert rungs.count("blind") <= 1 <= len(rungs)
        assert [rung for rung in rungs if rung != "blind"] in (
            [],
            ["warning"],
            ["warning", "critical"],
        )


def test_a_spark_is_detected_and_the_flags_move_only_its_die():
    node, moved = Node(), Node(warn_c=70, critical_c=80)
    node.poll(60, TSOC=60)
    moved.poll(60, TSOC=60)
    assert node.sensors.profile.name == "spark"
    assert node.bands() == {"die": (75, 82), "board/TSOC": (90, 94)}
    assert moved.bands() == {"die": (70, 80), "board/TSOC": (90, 94)}


def test_without_a_gpu_the_flags_move_the_board():
    node = Node(warn_c=70, critical_c=80)
    node.poll(A=60)
    assert node.bands() == {"board/A": (70, 80)}


def test_the_speed_profile_sheds_only_after_two_readings_at_94():
    node = Node(profile="spark-speed")
    assert node.poll(86, TSOC=90, times=9) == "normal"
    states = [node.poll(86, TSOC=zone) for zone in (93.9, 93.9, 94, 94)]
    assert states == ["normal", "warning", "warning", "critical"]


@pytest.mark.parametrize(
    ("name", "limits", "profile", "die", "memory"),
    [
        ("NVIDIA H100", Limits(87, 89, 92, 95), "datacenter", (80, 85), (88, 93)),
        ("NVIDIA A100", Limits(slowdown_c=89), "datacenter", (80, 85), (85, 92)),
        ("NVIDIA H100", Limits(max_operating_c=-7), "datacenter", (75, 82), (85, 92)),
        ("NVIDIA GeForce RTX 3090", Limits(93, 95), "consumer", (88, 91), (96, 102)),
    ],
)
def test_other_gpus_start_from_their_own_limits(name, limits, profile, die, memory):
    node = Node()
    node.poll(device=gpu_device(name=name, limits=limits), gpu={"die": 50, "memory": 50})
    assert node.sensors.profile.name == profile
    assert node.bands() == {"die": die, "memory": memory}


def test_each_sensor_has_its_own_band_and_the_worst_decides():
    bands = {
        "board/B": BandSettings(warn_c=60, critical_c=70),
        "inlet": BandSettings(warn_c=30, critical_c=35),
    }
    node = Node(bands=bands)
    assert node.poll(gpu={"die": 60, "inlet": 31}, A=80, B=50, times=2) == "warning"
    assert node.poll(gpu={"die": 60, "inlet": 31}, A=80, B=70, times=2) == "critical"
