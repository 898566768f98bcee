"""The shipped heat gate on simulated plants: no gate, the 92/88 band, and pacing.

python -m benchmarks.gate_plants [--first-seed N]

The sensor has 0.25 K of noise. Figures are means of 20 seeds, and the peak is the highest true one
among them. Cycles are reference cycles in the last two thirds of a run.

The report plant has one pole, 1,095 s of work and 2 s chunks. It is fitted to a TensorFold user's
report of a million-token prompt on three Sparks, which waited 170 s. The GB10 zone plant has three
poles, 1,250 s of work and 1 s chunks, and is fitted to a trace published in
Bizuayeu/GLM-5.3-Flash-DGX-Sparks-BIZ. The table by chunk length varies the GB10 plants' rises and
time constants by ±30%, with five seeds.
"""

import argparse
import itertools
import logging
import random
from dataclasses import dataclass, replace
from statistics import fmean

import rainflow

from thermoledger.gate import HeatGate
from thermoledger.history.ageing import reference_cycles, wear_rate
from thermoledger.sim.zone_plant import ZonePlant

HIGH_C, LOW_C = 92.0, 88.0
NOISE_K = 0.25
MIN_CYCLE_K = 3.0

# Fitted to ashhart/TensorFold#339: 94 °C at 390 s ungated; 170 s of waiting in 1,265 s gated.
REPORT_PLANT = ZonePlant(45.0, (54.6,), (171.0,))
REPORT_WORK_S = 1095.0
REPORT_CHUNK_S = 2.0
GB10_WORK_S = 1250.0
GB10_IDLES_C = (56.0, 59.0)
CHUNKS_S = (0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
ERRORS = (0.7, 1.0, 1.3)


@dataclass
class Run:
    """A prefill on a plant. It is also the gate's clock, sensor and sleep."""

    plant: ZonePlant
    seed: int
    now_s: float = 0.0
    waited_s: float = 0.0
    longest_wait_s: float = 0.0

    def __post_init__(self):
        self.plant = replace(self.plant)
        self.noise = random.Random(self.seed)
        self.trace = [(0.0, self.plant.temperature_c)]

    def advance(self, duration_s, heat=0.0):
        self.now_s += duration_s
        self.trace.append((self.now_s, self.plant.advance(duration_s, heat)))

    def read(self):
        return self.plant.temperature_c + self.noise.gauss(0, NOISE_K)

    @property
    def peak_c(self):
        return max(value_c for _, value_c in self.trace)

    @property
    def hot_cycles(self):
        """Reference cycles of the true temperature in the last two thirds of the run."""
        hot_c = [value_c for time_s, value_c in self.trace if time_s >= self.now_s / 3]
        return sum(
            count * reference_cycles(range_k, mean_c + range_k / 2)
            for range_k, mean_c, count, *_ in rainflow.extract_cycles(hot_c)
            if range_k >= MIN_CYCLE_K
        )

    @property
    def wear_hours(self):
        steps = itertools.pairwise(self.trace)
        return sum((t1 - t0) * wear_rate((c0 + c1) / 2) for (t0, c0), (t1, c1) in steps) / 3600


def prefill(plant, mode, work_s, chunk_s, seed):
    run = Run(plant, seed)
    gate = HeatGate()
    if mode:
        gate = HeatGate(
            HIGH_C, LOW_C, mode=mode, read=run.read, clock=lambda: run.now_s, sleep=run.advance
        )
    for _ in range(round(work_s / chunk_s)):
        run.longest_wait_s = max(run.longest_wait_s, gate.wait())
        run.advance(chunk_s, heat=1.0)
    run.waited_s = gate.heat_wait_s
    return run


def gb10(idle_c, gain=1.0, slowness=1.0):
    plant = ZonePlant(idle_c)
    rises_k = tuple(rise_k * gain for rise_k in plant.rises_k)
    return ZonePlant(idle_c, rises_k, tuple(tau_s * slowness for tau_s in plant.time_constants_s))


def compare(title, plant, work_s, chunk_s, seeds):
    print(f"\n{title}: {work_s:g} s of work in {chunk_s:g} s chunks, {len(seeds)} seeds")
    print("gate  waiting s  highest peak °C  longest wait s  hot cycles  wear h")
    runs = {}
    for mode in (None, "band", "pace"):
        runs[mode] = group = [prefill(plant, mode, work_s, chunk_s, seed) for seed in seeds]
        print(
            f"{mode or 'none':4} {fmean(run.waited_s for run in group):10.1f}"
            f" {max(run.peak_c for run in group):16.2f}"
            f" {max(run.longest_wait_s for run in group):15.2f}"
            f" {fmean(run.hot_cycles for run in group):11.3f}"
            f" {fmean(run.wear_hours for run in group):7.3f}"
        )
    pairs = list(zip(runs["band"], runs["pace"], strict=True))
    savings = [1 - pace.waited_s / band.waited_s for band, pace in pairs]
    print(
        f"pacing waits {fmean(savings):.0%} less (worst seed {min(savings):.0%}); its peak less "
        f"the band's is at most {max(pace.peak_c - band.peak_c for band, pace in pairs):+.2f} K"
    )


def sweep(seeds):
    plants = [gb10(*case) for case in itertools.product(GB10_IDLES_C, ERRORS, ERRORS)]
    print(f"\nGB10 zone, rises and time constants each ±30%: {len(plants)} plants")
    print("chunk s  hot runs  pacing higher  worst K  band peak °C  paced peak °C  waiting")
    for chunk_s in CHUNKS_S:
        pairs = [
            [prefill(plant, mode, GB10_WORK_S, chunk_s, seed) for mode in ("band", "pace")]
            for plant, seed in itertools.product(plants, seeds)
        ]
        hot = [(band, pace) for band, pace in pairs if band.waited_s or pace.waited_s]
        excesses_k = [pace.peak_c - band.peak_c for band, pace in hot]
        bands, paces = zip(*hot, strict=True)
        change = sum(run.waited_s for run in paces) / sum(run.waited_s for run in bands) - 1
        print(
            f"{chunk_s:7g} {len(hot):9} {sum(k > 0 for k in excesses_k):14} {max(excesses_k):+8.2f}"
            f" {max(run.peak_c for run in bands):13.2f} {max(run.peak_c for run in paces):14.2f}"
            f" {change:+8.0%}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=100)
    first = parser.parse_args().first_seed
    logging.getLogger("thermoledger.gate").setLevel(logging.ERROR)
    seeds = range(first, first + 20)
    compare("Report plant", REPORT_PLANT, REPORT_WORK_S, REPORT_CHUNK_S, seeds)
    for idle_c in GB10_IDLES_C:
        compare(f"GB10 zone, idle {idle_c:g} °C", gb10(idle_c), GB10_WORK_S, 1.0, seeds)
    sweep(seeds[:5])


if __name__ == "__main__":
    main()
