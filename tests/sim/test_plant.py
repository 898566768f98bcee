"""The plant against closed forms and against a plain stepper that shares no code with it."""

import math
from dataclasses import replace

import numpy as np
import pytest

from tests.support.components import real_data
from tests.support.die import Die
from thermoledger.sim.clocks import CURVES
from thermoledger.sim.engine import Job
from thermoledger.sim.plant import Plant
from thermoledger.sim.scenarios import H100, SCENARIOS, Gpu, Scenario


class Bench:
    """A plant that is given its jobs by hand."""

    def __init__(self, scenario):
        self.first_token_s, self.finished_s, self.temperatures_c = {}, {}, []
        self.plant = Plant(
            scenario,
            lambda job, now_s: self.first_token_s.update({job.number: now_s}),
            lambda job, now_s: self.finished_s.update({job.number: now_s}),
            lambda _: self.temperatures_c.append(self.plant.temperatures_c),
        )

    def run(self, arrivals, until_s):
        for now_s, job in arrivals:
            self.plant.advance(now_s)
            self.plant.submit(0, job, now_s)
        self.plant.advance(until_s)
        return self


def one_gpu(inlet_c=25.0, **hardware):
    return Scenario((Gpu("a", inlet_c, (0.041, 0.034), (0.5, 22.0), replace(H100, **hardware)),))


def prefilling(scenario, until_s):
    """Every GPU's temperature in each second at a steady 700 W, unless it throttles."""
    gpus = tuple(replace(gpu, hardware=replace(gpu.hardware, step_s=0)) for gpu in scenario.gpus)
    bench = Bench(replace(scenario, gpus=gpus))
    for slot in range(len(scenario.backends)):
        bench.plant.submit(slot, Job(slot, 10**9, 1), 0.0)
    return np.array(bench.run([], until_s).temperatures_c)


def stepped(arrivals, inlet_c, until_s, step_s=0.001):
    """The service model, one engine step after another, in slices of a millisecond.

    Returns the times of first tokens and of ends, the temperatures and the throttled time.
    """
    coming, waiting, decoding, read = list(arrivals), [], {}, []
    fast_k, slow_k, throttled, throttled_s, left_s, step_w = 4.1, 3.4, False, 0.0, 0.0, 100
    first_token_s, finished_s, temperatures_c = {}, {}, []
    for tick in range(1, round(until_s / step_s) + 1):
        now_s = tick * step_s
        while coming and coming[0][0] < now_s:
            job = coming.pop(0)[1]
            waiting.append([job, job.prompt_tokens])
        if left_s <= 0:
            decoding |= {job.number: job.output_tokens for job in read}
            first_token_s |= {job.number: now_s for job in read}
            finished_s |= {number: now_s for number, left in decoding.items() if left == 1}
            decoding = {number: left - 1 for number, left in decoding.items() if left > 1}
            batch, tokens, read = len(decoding), 0, []
            while waiting and batch + len(read) < 48 and batch + tokens < 2048:
                taken = min(waiting[0][1], 2048 - batch - tokens)
                tokens, waiting[0][1] = tokens + taken, waiting[0][1] - taken
                if not waiting[0][1]:
                    read.append(waiting.pop(0)[0])
            decode_s, prefill_s = 0.018 + 0.0004 * batch, tokens / 12_000
            step_j = decode_s * (330 + 200 * batch / 48) + prefill_s * 700
            step_w = step_j / (decode_s + prefill_s) if batch or tokens else 100
            left_s = left_s + decode_s + prefill_s if batch or tokens else 0.0
        left_s -= step_s / (1.35 if throttled else 1)
        power_w = 100 + (step_w - 100) * (0.7 if throttled else 1)
        fast_k += (0.041 * power_w - fast_k) * step_s / 0.5
        slow_k += (0.034 * power_w - slow_k) * step_s / 22
        throttled_s += step_s * throttled
        throttled = inlet_c + fast_k + slow_k > (84 if throttled else 87)
        if tick % round(1 / step_s) == 0:
            temperatures_c.append(inlet_c + fast_k + slow_k)
    return first_token_s, finished_s, temperatures_c, throttled_s


def test_a_step_of_power_follows_the_closed_form():
    die, found_c = Die(30, 0.025, 0.05, 3, 60), []
    for duration_s in (3, 57, 240):
        die.advance(duration_s, 600)
        found_c.append(die.temperature_c)
    assert found_c == pytest.approx([40.9449, 63.9636, 74.7979], abs=1e-4)


@pytest.mark.parametrize("inlet_c", [25, 48])
def test_jumping_between_events_equals_small_steps(inlet_c):
    random = np.random.default_rng(1)
    arrivals = [
        (float(now_s), Job(n, int(random.integers(500, 6000)), int(random.integers(50, 600))))
        for n, now_s in enumerate(np.sort(random.uniform(0, 30, 90)))
    ]
    bench = Bench(one_gpu(inlet_c)).run(arrivals, 80)
    first_token_s, finished_s, temperatures_c, throttled_s = stepped(arrivals, inlet_c, 80)
    assert len(finished_s) == 90
    # An arrival within a slice of a step's end may join the step after it.
    assert bench.first_token_s == pytest.approx(first_token_s, rel=0.02, abs=0.1)
    assert bench.finished_s == pytest.approx(finished_s, rel=0.02)
    assert np.mean(bench.temperatures_c) == pytest.approx(np.mean(temperatures_c), abs=0.1)
    assert bench.plant.engines[0].throttled_s == pytest.approx(throttled_s, rel=0.05)
    assert (throttled_s > 0) == (inlet_c == 48)


@pytest.mark.parametrize(("inlet_c", "stretch"), [(25, 1), (90, 1.35)])
def test_one_request_takes_its_prefill_and_its_steps(inlet_c, stretch):
    job = Job(0, 6000, 100)
    bench = Bench(one_gpu(inlet_c)).run([(2.0, job)], 10)
    assert bench.first_token_s[0] == pytest.approx(2 + (0.5 + 3 * 0.018) * stretch)
    assert bench.finished_s[0] == pytest.approx(2 + (0.554 + 99 * 0.0184) * stretch)
    assert job.throttled_steps == pytest.approx(99 if stretch > 1 else 0)


def test_a_cached_prefix_is_not_read_again_until_it_is_evicted():
    blocks = [1, 2, 3], [1, 2, 4], [5, 6, 7], [1, 2, 3]
    jobs = [Job(n, 1536, 1, each) for n, each in enumerate(blocks)]
    bench = Bench(one_gpu(cache_blocks=4)).run(enumerate(jobs), 10)
    assert [job.cached_tokens for job in jobs] == [0, 1024, 0, 512]
    assert bench.first_token_s[1] == pytest.approx(1.018 + 512 / 12_000)


def test_the_air_rack_is_the_documented_one():
    rack = SCENARIOS["air-rack"](1)
    assert rack == Scenario(rack.gpus)
    assert [gpu.inlet_c for gpu in rack.gpus] == pytest.approx(np.linspace(24, 36, 16))
    *usual, worst = sorted(sum(gpu.resistances_k_per_w) for gpu in rack.gpus)
    assert (usual, worst) == (pytest.approx([0.075] * 15, rel=0.06), pytest.approx(0.09))
    for gpu in rack.gpus:
        assert gpu.resistances_k_per_w[0] / sum(gpu.resistances_k_per_w) == pytest.approx(0.55)
        assert gpu.time_constants_s == (0.5, 22)
        assert gpu.hardware.saturation_per_s(3000, 300) == pytest.approx(2.07, abs=0.005)


def test_a_long_prompt_slows_running_requests_and_does_not_stop_them():
    bench = Bench(one_gpu()).run([(0.0, Job(0, 1, 20)), (0.1, Job(1, 100_000, 1))], 20)
    assert 2 < bench.finished_s[0] < 3.5 < 9 < bench.first_token_s[1]


@pytest.mark.parametrize(
    ("curve", "speed", "power"), [("cheap", 0.97, 0.7), ("costly", 0.705, 0.5275)]
)
def test_a_backend_runs_at_its_slowest_gpus_pace(curve, speed, power):
    gpus = one_gpu(step_s=0).gpus * 8
    bench = Bench(Scenario(gpus, gpus_per_backend=8, clock_curve=CURVES[curve]))
    bench.plant.set_clocks(np.array([0.65] + [1.0] * 7))
    bench.run([(1.0, Job(0, 120_000, 1))], 5)
    assert bench.plant.mean_power_w == pytest.approx([700 * power] + [100 + 600 * speed] * 7)
    assert bench.run([], 20).finished_s[0] == pytest.approx(1 + 10 / speed)


@pytest.mark.parametrize(
    ("curve", "name"), [("cheap", "rtxpro6000-power-sweep"), ("costly", "rtx5090-clock-sweep")]
)
def test_the_clock_curves_follow_the_measured_sweeps(curve, name):
    sweep = np.genfromtxt(real_data(f"sweeps/{name}.csv"), delimiter=",", names=True)
    top = sweep[sweep["clock_mhz"].argmax()]
    sweep = sweep[sweep["clock_mhz"] >= 0.42 * top["clock_mhz"]]
    clocks = sweep["clock_mhz"] / top["clock_mhz"]
    speeds, powers = (sweep[key] / top[key] for key in ("tokens_per_s", "power_w"))
    assert CURVES[curve].speed(clocks) == pytest.approx(speeds, abs=0.045)
    assert CURVES[curve].power(clocks) == pytest.approx(powers, abs=0.08)


def test_a_training_job_heats_gpus_that_get_no_request():
    bench = Bench(SCENARIOS["training-rack"](1)).run([], 400)
    found_c = np.array(bench.temperatures_c)
    assert found_c[:, :24].max() < 45 < 80 < found_c[250, 24:].min()
    assert found_c[300:345, 24].min() < 65  # it saves a checkpoint


def test_each_gpu_warms_the_coolant_for_the_next():
    loop = replace(one_gpu(), gpus=one_gpu().gpus * 3, coolant_k_per_w=0.002)
    assert prefilling(loop, 400)[-1] == pytest.approx([77.5, 78.9, 80.3], abs=0.01)


def test_the_room_swings():
    swung_c = prefilling(replace(one_gpu(), swing_k=2, swing_period_s=400), 700)[300:]
    assert (swung_c.min(), swung_c.max()) == pytest.approx((75.5, 79.5), abs=0.01)


def test_a_cooling_failure_strikes_its_gpus_at_its_time():
    healthy_c, failing_c = (
        prefilling(SCENARIOS[name](1), 1000) for name in ("air-rack", "cooling-failure")
    )
    rows, slots = np.nonzero(healthy_c != failing_c)
    assert (rows.min() + 1, set(slots)) == (901, {4, 5, 6, 7})


def test_wear_raises_the_resistance():
    aged_c = prefilling(replace(one_gpu(), ageing_per_wear_hour=0.1), 1200)[:, 0]
    wear_hours = sum(math.exp(8123.2 * (1 / 348.15 - 1 / (273.15 + c))) for c in aged_c) / 3600
    assert aged_c[-1] == pytest.approx(25 + 52.5 * (1 + 0.1 * wear_hours), abs=0.05)
