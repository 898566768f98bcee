"""Seeded logs of real kinds of fault, each with a healthy twin, as nvidia-smi would write them.

A seed picks the card, the number of GPUs, the rate, the load, the noise and the fault's size.
"""

from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from tests.support.series import MIDNIGHT_S
from thermoledger import api


@dataclass(frozen=True)
class Card:
    name: str
    idle_w: float
    full_w: float
    full_c: float
    clock_mhz: float


SERVER_CARDS = (
    Card("NVIDIA H100 80GB HBM3", 75, 690, 66, 1980),
    Card("NVIDIA A100-SXM4-80GB", 60, 395, 62, 1410),
    Card("Tesla V100-PCIE-32GB", 28, 240, 63, 1380),
)
DESK_CARDS = (
    Card("NVIDIA GeForce RTX 3090", 25, 345, 68, 1850),
    Card("NVIDIA GeForce RTX 4080", 14, 310, 64, 2700),
    Card("AMD Radeon RX 7900 XTX", 22, 350, 65, 2500),
)
SMALL_CARD = Card("NVIDIA RTX PRO 4000 Blackwell SFF", 9, 70, 87, 1340)


class Run:
    """Columns are by (GPU, row). `sick` is the GPU that a case may then damage."""

    def __init__(self, seed, cards, counts, minutes=(8, 25, 90), steps_s=(1, 5, 15, 30)):
        self.rng = rng = np.random.default_rng(seed)
        self.card, self.count = cards[rng.integers(len(cards))], int(rng.choice(counts))
        self.step_s = int(rng.choice(steps_s))
        rows = int(rng.choice(minutes)) * 60 // self.step_s
        self.sick, self.noise_k = int(rng.integers(self.count)), rng.uniform(0.2, 1.0)
        shape = rng.choice(["steady", "after idle", "jobs"])
        levels = {"steady": [1.0], "after idle": [0, 1, 1, 1], "jobs": [1, 0.2, 1, 0.9, 0.5, 1]}
        busy = np.repeat(levels[shape], rows)[:: len(levels[shape])] * rng.uniform(0.85, 1)
        self.busy = np.tile(busy, (self.count, 1))
        self.power_w = self.card.idle_w + (self.card.full_w - self.card.idle_w) * self.busy
        self.inlet_c = rng.uniform(20, 28)
        self.resistance = (self.card.full_c - self.inlet_c) / self.card.full_w
        self.resistance *= rng.uniform(0.94, 1.06, (self.count, 1))
        self.clock_mhz = np.where(self.busy > 0, self.card.clock_mhz, 210.0)
        self.reasons = np.where(self.busy > 0.8, 0x4, 0)
        self.extra = {}
        self.heat()

    def heat(self):
        kept = np.exp(-self.step_s / self.rng.uniform(10, 30))
        start = kept * self.power_w[:, :1]
        self.felt_w = lfilter([1 - kept], [1, -kept], self.power_w, zi=start)[0]
        self.die_c = self.inlet_c + self.resistance * self.felt_w

    def worsen(self, full_c):
        self.resistance[self.sick] = (full_c - self.inlet_c) / self.power_w.max()
        self.heat()

    def above_die(self, usual_k, sick_k):
        gaps_k = self.rng.uniform(*usual_k) + self.rng.uniform(-2, 2, (self.count, 1))
        if sick_k:
            gaps_k[self.sick] = self.rng.uniform(*sick_k)
        return self.die_c + gaps_k * self.felt_w / self.felt_w.max()

    def csv(self, lost_from=None):
        rng, shape = self.rng, self.die_c.shape
        temperatures = {"temperature.gpu": self.die_c}
        temperatures |= {name: v for name, v in self.extra.items() if "temp" in name}
        columns = {
            "power.draw": self.power_w * rng.normal(1, 0.015, shape),
            "utilization.gpu": 100 * (self.busy > 0),
            "clocks.sm": self.clock_mhz,
            **self.extra,
            **{name: v + rng.normal(0, self.noise_k, shape) for name, v in temperatures.items()},
        }
        lines = [",".join(["timestamp,index,name", *columns, "clocks_event_reasons.active"])]
        for row, gpu in np.ndindex(shape[::-1]):
            cells = [*(f"{v[gpu, row]:.0f}" for v in columns.values()), hex(self.reasons[gpu, row])]
            if gpu == self.sick and lost_from is not None and row >= lost_from:
                cells = ["[GPU is lost]"] * len(cells)
            time_s = MIDNIGHT_S + row * self.step_s
            lines.append(",".join([f"{time_s:.0f},{gpu},{self.card.name}", *cells]))
        return "\n".join(lines) + "\n"


def throttled_peer(seed, is_sick):
    run = Run(seed, SERVER_CARDS, (3, 4, 8))
    if is_sick:
        limit_c, most_w = run.rng.uniform(83, 90), run.power_w.max() * run.rng.uniform(0.45, 0.9)
        slowed = run.power_w[run.sick] > most_w
        run.power_w[run.sick, slowed], run.reasons[run.sick, slowed] = most_w, 0x20
        run.clock_mhz[run.sick, slowed] *= 0.55
        run.resistance[run.sick] = (limit_c - run.inlet_c) / most_w
        run.heat()
    return run, run.csv(), {"overheating", "hot_peer"}


def stuck_fan(seed, is_sick):
    run = Run(seed, DESK_CARDS, (1,))
    fan_pct = np.interp(run.die_c, (45, 85), (run.rng.choice([0, 30]), 90))
    if is_sick:
        run.worsen(run.rng.uniform(98, 112))
        fan_pct[:] = run.rng.choice([0, run.rng.uniform(10, 38)])
    run.extra["fan.speed"] = fan_pct
    return run, run.csv(), {"fan_fault", "overheating"}


def hotspot_gap(seed, is_sick):
    run = Run(seed, DESK_CARDS, (1, 2))
    run.extra["hotspot_temp"] = run.above_die((10, 26), is_sick and (36, 52))
    return run, run.csv(), {"hotspot_gap"}


def hot_gddr(seed, is_sick):
    run = Run(seed, DESK_CARDS[:2], (1, 2))
    memory_c = run.above_die((8, 28), None)
    if is_sick:
        rise_k = memory_c[run.sick] - run.inlet_c
        memory_c[run.sick] = run.inlet_c + rise_k / rise_k.max() * (
            run.rng.uniform(105, 112) - run.inlet_c
        )
    run.extra["temperature.memory"] = memory_c
    return run, run.csv(), {"memory_heat"}


def hot_hbm(seed, is_sick):
    run = Run(seed, SERVER_CARDS, (2, 4, 8))
    run.extra["temperature.memory"] = run.above_die((2, 10), is_sick and (28, 38))
    return run, run.csv(), {"memory_heat"}


def unseen_memory(seed, is_sick):
    run = Run(seed, DESK_CARDS[:2], (1, 2))
    if is_sick:
        slowed = run.busy[run.sick] > 0.8
        run.reasons[run.sick, slowed] = 0x20
        run.clock_mhz[run.sick, slowed] *= 0.7
    return run, run.csv(), {"memory_heat"}


def power_brake(seed, is_sick):
    run = Run(seed, SERVER_CARDS, (1, 4, 8))
    if is_sick:
        braked = np.arange(run.busy.shape[1]) >= run.rng.uniform(0, 0.6) * run.busy.shape[1]
        run.reasons[run.sick, braked] = run.rng.choice([0x80, 0x88])
        run.clock_mhz[run.sick, braked] /= 4
        run.power_w[run.sick, braked] = np.minimum(
            run.power_w[run.sick, braked], 0.3 * run.card.full_w
        )
        run.heat()
    return run, run.csv(), {"power_brake"}


def lost_gpu(seed, is_sick):
    run = Run(seed, SERVER_CARDS + DESK_CARDS, (1, 1, 4))
    lost_from = int(run.rng.uniform(0.3, 0.9) * run.busy.shape[1])
    return run, run.csv(lost_from if is_sick else None), {"missing"}


def hot_idle_card(seed, is_sick):
    run = Run(seed, SERVER_CARDS + DESK_CARDS, (3, 4, 8))
    run.busy[:], run.reasons[:] = 0, 0
    run.power_w[:] = run.card.idle_w * run.rng.uniform(0.7, 1.4, (run.count, 1))
    run.heat()
    if is_sick:  # a hot die leaks more
        run.die_c[run.sick] += run.rng.uniform(22, 40)
        run.power_w[run.sick] *= run.rng.uniform(1, 1.4)
    return run, run.csv(), {"hot_peer"}


def stacked_cards(seed, is_sick):
    """Each card has jobs of its own. When they touch, the lower one heats the upper one."""
    run = Run(seed, DESK_CARDS, (2,), minutes=(60, 240), steps_s=(5, 15, 30))
    rows = run.busy.shape[1]
    plans = ([0, 1, 1, 0, 1, 0], run.rng.choice([0, 1]) * np.array([0, 0, 1, 1, 1, 0]))
    run.busy[1 - run.sick], run.busy[run.sick] = (np.repeat(plan, rows)[::6] for plan in plans)
    run.power_w = run.card.idle_w + (0.75 * run.card.full_w - run.card.idle_w) * run.busy
    run.clock_mhz = np.where(run.busy > 0, run.card.clock_mhz, 210.0)
    run.heat()
    coupling_k = run.rng.uniform(13, 18) if is_sick else run.rng.uniform(0, 5)
    run.die_c[run.sick] += coupling_k * run.felt_w[1 - run.sick] / run.felt_w.max()
    return run, run.csv(), {"hot_peer"}


def hot_by_design(seed, _):
    run = Run(seed, (SMALL_CARD,), (1, 2))
    run.extra["fan.speed"] = np.interp(run.die_c, (50, 90), (30, run.rng.uniform(55, 90)))
    return run, run.csv(), set()


CASES = (
    *(throttled_peer, stuck_fan, hotspot_gap, hot_gddr, hot_hbm, unseen_memory, power_brake),
    *(lost_gpu, hot_idle_card, stacked_cards, hot_by_design),
)


def kinds_by_index(report):
    found = {
        device["index"] or 0: {f["kind"] for f in device["findings"]} - {"maintenance_due"}
        for device in report["devices"]
    }
    return {index: kinds for index, kinds in found.items() if kinds}


def outcome(case, seed, is_sick, folder):
    """What `report` found, and the right answer, as kinds by GPU index."""
    run, text, kinds = case(seed, is_sick)
    (path := folder / "log.csv").write_text(text)
    return kinds_by_index(api.report(path)), {run.sick: kinds} if is_sick and kinds else {}
