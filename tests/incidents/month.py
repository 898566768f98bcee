"""A simulated month with five things in it, and the true answers to its review.

Half the hosts are air-cooled and report fans; the others are on coolant loops that cross racks.
Jobs take one or two hosts, and their GPUs work in step. A GPU holds 87 °C by lowering its clock.
"""

from collections import defaultdict

import numpy as np

from thermoledger.model.devices import gpu_device
from thermoledger.model.series import Series, Track
from thermoledger.model.workloads import Run, RunLog, Workload

DAY_S, STEP_S, DAYS = 86_400, 600, 30
IDLE_W, FULL_MHZ, THROTTLE_C = 90, 1980, 87
METRICS = {
    "die": "GPU_TEMP",
    "power_w": "POWER_USAGE",
    "sm_clock_mhz": "SM_CLOCK",
    "utilization_pct": "GPU_UTIL",
    "fan_pct": "FAN_SPEED",
    "thermal_throttle": "CLOCKS_EVENT_REASONS",
}


class Month:
    def __init__(self, start_s, racks=8, hosts_per_rack=8, gpus_per_host=8, seed=0):
        self.rng = rng = np.random.default_rng(seed)
        self.start_s, self.end_s = start_s, start_s + DAYS * DAY_S
        self.time_s = np.arange(start_s, self.end_s, STEP_S, dtype=float)
        self.devices, self._per_host = [], gpus_per_host
        for host in range(racks * hosts_per_rack):
            rack, place = divmod(host, hosts_per_rack)
            labels = {"rack": f"r{rack}"}
            if rack >= racks // 2:
                labels["loop"] = f"L{rack // 2}{'ab'[place % 2]}"
            self.devices += [
                gpu_device(
                    uuid=f"GPU-{host}-{index}",
                    host=f"n{host}",
                    index=index,
                    name="H100",
                    labels=tuple(labels.items()),
                )
                for index in range(gpus_per_host)
            ]
        loops = [dict(device.labels).get("loop") for device in self.devices]
        air_hosts = rng.permutation(racks // 2 * hosts_per_rack)[:3]
        self.paste, self.fan, self.lost = air_hosts * gpus_per_host + rng.integers(gpus_per_host)
        self.loop = rng.choice(sorted(set(loops) - {None}))
        self.in_loop = np.array([loop == self.loop for loop in loops])
        self.swapped = rng.choice(np.flatnonzero(self.in_loop))
        self.swap_step = int(rng.uniform(5, 12) * DAY_S / STEP_S)
        self.lost_step = int(rng.uniform(10, 28) * DAY_S / STEP_S)
        self._schedule()
        self._heat(np.array([loop is None for loop in loops]))

    def incidents(self):
        """Each one's kind and place."""
        paste, fan, lost = (self.label(row) for row in (self.paste, self.fan, self.lost))
        loop = f"loop {self.loop}"
        return {
            ("cooling_drift", paste),
            ("fan_fault", fan),
            ("missing", lost),
            ("zone_drift", loop),
        }

    def label(self, row):
        return f"{self.devices[row].host}/gpu{self.devices[row].index}"

    def job_losses(self, since_s):
        """By name: the GPU-hours lost, those spent waiting, and each GPU's loss."""
        found = {}
        for workload, rows, steps in self.jobs:
            counted = self.time_s[steps] >= since_s
            lost_h = self.lost_h[rows, steps] * counted
            if lost_h.sum():
                waited_h = ((lost_h.max(axis=0) - lost_h) * self.read[rows, steps]).sum()
                by_gpu = dict(
                    zip(
                        map(self.label, range(rows.start, rows.stop)),
                        lost_h.sum(axis=1),
                        strict=True,
                    )
                )
                found[workload.name] = lost_h.sum(), waited_h, by_gpu
        return found

    def pieces(self):
        for day in range(DAYS):
            today = (self.time_s - self.start_s) // DAY_S == day
            for row in range(len(self.devices)):
                for device, kept in self._cards(row, today):
                    time_s = self.time_s[kept]
                    yield Series(
                        device,
                        {n: Track(time_s, v[kept], STEP_S) for n, v in self._values(row).items()},
                    )

    def runs(self):
        log = RunLog()
        for workload, rows, steps in self.jobs:
            for row in range(rows.start, rows.stop):
                for device, kept in self._cards(row, self._mask(steps)):
                    time_s = self.time_s[kept].tolist()
                    log.add(device.id, Run(workload, time_s[0], time_s[-1] + STEP_S))
        return log

    def samples(self):
        """As dcgm-exporter labels them, with a new series for each job."""
        stretches = defaultdict(list)
        for (job, namespace, pod), rows, steps in self.jobs:
            text = f',hpc_job="{job}"' if job else f',namespace="{namespace}",pod="{pod}"'
            for row in range(rows.start, rows.stop):
                stretches[row].append((text, self._mask(steps)))
        for channel, metric in METRICS.items():
            for row, own in stretches.items():
                if (values := self._values(row).get(channel)) is None:
                    continue
                values = values * 0x20 if channel == "thermal_throttle" else values
                for text, during in [*own, ("", ~np.any([mask for _, mask in own], axis=0))]:
                    for device, kept in self._cards(row, during):
                        place = "".join(f',{key}="{name}"' for key, name in device.labels)
                        labels = f'UUID="{device.id}",gpu="{device.index}",Hostname="{device.host}"'
                        pairs = zip(self.time_s[kept].tolist(), values[kept].tolist(), strict=True)
                        yield (
                            f"DCGM_FI_DEV_{metric}",
                            f'{labels},modelName="H100"{place}{text}',
                            pairs,
                        )

    def _mask(self, steps):
        mask = np.zeros(len(self.time_s), bool)
        mask[steps] = True
        return mask

    def _values(self, row):
        return {name: each[row] for name, each in self.values.items() if not np.isnan(each[row, 0])}

    def _cards(self, row, during):
        device, kept = self.devices[row], during & self.read[row]
        cards = [(device, kept)]
        if row == self.swapped:
            later = np.arange(len(kept)) >= self.swap_step
            same = {key: getattr(device, key) for key in ("host", "index", "name", "labels")}
            cards = [(device, kept & ~later), (gpu_device(uuid="GPU-new", **same), kept & later)]
        return [(card, own) for card, own in cards if own.any()]

    def _schedule(self):
        rng, count, steps = self.rng, len(self.devices), len(self.time_s)
        self.jobs, self.load = [], np.zeros((count, steps))
        for pair in range(0, count, 2 * self._per_host):
            step = 0
            while (step := step + int(rng.integers(3, 15))) < steps:
                during = slice(step, step := min(steps, step + int(rng.integers(18, 90))))
                size = self._per_host * int(rng.integers(1, 3))
                for first in range(pair, pair + 2 * self._per_host, size):
                    number = len(self.jobs) + 1000
                    on_one_host = Workload("", "train", f"run-{number}")
                    workload = on_one_host if size == self._per_host else Workload(str(number))
                    rows = slice(first, first + size)
                    self.jobs.append((workload, rows, during))
                    phases = rng.uniform(0.7, 1, during.stop - during.start)
                    self.load[rows, during] = rng.uniform(0.75, 1) * phases

    def _heat(self, has_fan):
        rng, shape = self.rng, self.load.shape
        day = (self.time_s - self.start_s) / DAY_S
        resistance = 0.072 * rng.uniform(0.96, 1.04, (shape[0], 1)) * np.ones(shape)
        resistance *= rng.normal(1, 0.008, (shape[0], DAYS)).repeat(DAY_S // STEP_S, axis=1)
        weather_k = np.interp(day, np.arange(DAYS + 1), rng.normal(0, 0.7, DAYS + 1))
        inlet_c = 30 + np.sin(2 * np.pi * day) + weather_k + rng.normal(0, 0.4, (shape[0], 1))
        inlet_c[self.in_loop] += rng.uniform(11, 14) * (day > rng.uniform(20, 25))
        resistance[self.paste] *= 1 + rng.uniform(0.03, 0.04) * (day - 17).clip(min=0)
        stopped = day > rng.uniform(22, 27)
        resistance[self.fan] *= 1 + 0.9 * stopped
        wanted_w = IDLE_W + 600 * self.load * rng.normal(1, 0.01, shape)
        power_w = np.minimum(wanted_w, (THROTTLE_C - inlet_c) / resistance)
        slowed = power_w < wanted_w
        speed = np.where(slowed, ((power_w - IDLE_W) / (wanted_w - IDLE_W + 1e-9)) ** 0.4, 1.0)
        die_c = inlet_c + resistance * power_w
        fan_pct = np.interp(die_c, (40, 87), (30, 90)).round()
        fan_pct[self.fan, stopped], fan_pct[~has_fan] = 0, np.nan
        self.read = np.ones(shape, bool)
        self.read[self.lost, self.lost_step :] = False
        self.read[self.swapped, self.swap_step - 12 : self.swap_step] = False
        self.lost_h = (1 - speed) * self.read * STEP_S / 3600
        self.values = {
            "die": np.rint(die_c + rng.normal(0, 0.3, shape)),
            "power_w": (power_w * rng.normal(1, 0.01, shape)).round(),
            "sm_clock_mhz": np.where(self.load > 0, np.rint(FULL_MHZ * speed), 345),
            "utilization_pct": np.where(self.load > 0, 98.0, 0.0),
            "fan_pct": fan_pct,
            "thermal_throttle": slowed * 1.0,
        }


def errors_of(month, printed, since_s):
    """How far what `report --json` printed is from the truth."""
    review, true_jobs = printed["review"], month.job_losses(since_s)
    named = {job["name"]: job for job in review["jobs"]}
    true_lost_h = month.lost_h[:, month.time_s >= since_s].sum()
    true_waited_h = sum(waited_h for _, waited_h, _ in true_jobs.values())
    notable = {name: truth for name, truth in true_jobs.items() if truth[0] >= 0.1}
    return {
        "incidents": sorted((each["kind"], each["place"]) for each in printed["incidents"]),
        "true_lost_h": float(true_lost_h),
        "lost_error": float(review["lost_gpu_hours"] / true_lost_h - 1),
        "waited_error": float(review["estimated_waited_gpu_hours"] / true_waited_h - 1),
        "jobs_hit": len(notable),
        "jobs_missed": len(notable.keys() - named.keys()),
        "jobs_wrongly_named": len(named.keys() - true_jobs.keys()),
        # Of GPUs that lost within a fifth of each other, either is the slowest.
        "wrong_slowest": sum(
            bool(by_gpu[named[name]["slowest"]] < 0.8 * max(by_gpu.values()))
            for name, (_, _, by_gpu) in notable.items()
            if name in named
        ),
    }
