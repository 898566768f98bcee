import numpy as np
import pytest

from tests.support.ageing import flagged, heated, jobs_w, log_of, reported
from thermoledger.model.devices import gpu_device
from thermoledger.sim.ageing import AgeingFleet, racked_devices
from thermoledger.sim.ageing_trials import Trial

HOT = {("hot_peer", "device")}
SLOT_PATTERN_K = (0, 9, 12, 3, 0, 10, 8, 1)


def gpu(index, extra_k=0.0, host="a", power_w=None, name="H100", step_s=10, labels=()):
    power_w = jobs_w(400, rows_per_job=20, seed=index) if power_w is None else power_w
    device = gpu_device(host=host, index=index, name=name, labels=labels)
    return log_of(power_w, heated(power_w, step_s) + extra_k, step_s, device)


def test_the_offset_is_measured_at_matched_power():
    busy_w = jobs_w(400, 450, 700, 20)
    devices = reported([gpu(0), gpu(1), gpu(2, 14), gpu(3, power_w=busy_w), gpu(4)])
    assert flagged(devices) == {"a/gpu2": HOT}
    assert devices["a/gpu2"]["peers"]["offset_k"] == pytest.approx(14, abs=1)
    assert devices["a/gpu3"]["peers"]["offset_k"] == pytest.approx(0, abs=1)


@pytest.mark.parametrize("others_w", [100, 400, 560])
def test_a_gpu_that_is_only_busier_is_no_hot_peer(others_w):
    gpus = [gpu(n, power_w=np.full(400, 700.0 if n == 0 else others_w)) for n in range(8)]
    assert gpus[0].tracks["die"].values.mean() >= gpus[1].tracks["die"].values.mean() + 10
    assert flagged(reported(gpus)) == {}


def test_nor_is_one_whose_bursts_come_more_often_than_the_readings_show():
    def bursts(index, share):
        power_w = np.where(np.random.default_rng(index).random(8640) < share, 700.0, 100.0)
        die_c = heated(power_w, 5)
        return log_of(power_w[::12], die_c[::12], 60, gpu_device(host="a", index=index))

    assert flagged(reported([bursts(n, 0.85 if n == 0 else 0.25) for n in range(6)])) == {}


def test_other_models_are_no_peers():
    devices = reported([gpu(0), gpu(1), gpu(2), gpu(3, 15, name="L40S")])
    assert flagged(devices) == {}
    assert devices["a/gpu3"]["peers"] is None


def test_two_gpus_show_their_difference_and_accuse_neither():
    devices = reported([gpu(0), gpu(1, 15)])
    assert flagged(devices) == {}
    assert devices["a/gpu1"]["peers"]["offset_k"] == pytest.approx(15, abs=1)


def test_other_hosts_show_what_is_usual_for_a_slot():
    def host(name, faulty_k):
        return [gpu(n, k + faulty_k * (n == 4), name) for n, k in enumerate(SLOT_PATTERN_K)]

    assert flagged(reported(host("a", 12))) == {}
    devices = reported([*host("a", 12), *host("b", 0), *host("c", 0)])
    assert flagged(devices) == {"a/gpu4": HOT}
    assert devices["a/gpu4"]["peers"]["slot_offset_k"] == pytest.approx(12, abs=1)


def test_a_slot_that_is_hot_in_every_host_is_a_design_and_no_fault():
    assert flagged(reported([gpu(n, 15 * (n == 0), h) for h in "abc" for n in range(4)])) == {}


def test_a_slot_is_not_compared_with_its_number_in_another_chassis():
    large = [gpu(n, k, h) for h in "ab" for n, k in enumerate(SLOT_PATTERN_K)]
    small = [gpu(n, 5 * (n == 0), "c") for n in range(4)]
    assert flagged(reported([*large, *small])) == {}


def test_a_whole_hot_host_is_named_as_such():
    devices = reported([gpu(n, 16 * (h == "a"), h) for h in "abcd" for n in range(3)])
    assert flagged(devices) == {f"a/gpu{n}": {("hot_peer", "host")} for n in range(3)}


def test_the_gradient_up_a_rack_is_measured_and_is_no_finding():
    fleet = AgeingFleet(racked_devices(1, 5, 4), 1, inlet_k_per_height=0.3)
    found = Trial(fleet.days()).after(1)
    (gradient,) = found.gradients
    assert (gradient.along, gradient.name, len(gradient.points)) == ("rack", "r1", 5)
    # The fans take back some of it.
    assert 0.18 < gradient.k_per_step < 0.33
    assert not any(device.findings for device in found.devices.values())


def test_the_gradient_along_a_loop():
    gpus = [gpu(n, 1.5 * n, labels=(("loop", "A"), ("loop_order", str(n)))) for n in range(6)]
    (gradient,) = Trial(gpus).after(1).gradients
    assert (gradient.along, gradient.name) == ("loop", "A")
    assert gradient.k_per_step == pytest.approx(1.5, abs=0.2)
