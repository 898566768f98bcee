"""A GPU whose speed and heat follow a sweep's curve, with noise and a drifting room.

`SimulatedRig` runs it in simulated time. `live_gpu` puts it behind the fake driver and an
OpenAI-compatible engine, for the real command.
"""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

from tests.support.series import GPU, series_of
from thermoledger.measure.runs import runs_of
from thermoledger.measure.tuning.procedure import TooHot
from thermoledger.measure.tuning.visits import Work

# Setting, tokens a second and watts. Made up: flat at the top, as a memory-bound load is.
CLOCK_CURVE = np.array([(900, 1200, 1500, 1980), (600, 800, 995, 1000), (150, 220, 310, 560)])
POWER_CURVE = np.array([(200, 400, 500, 700), (500, 850, 995, 1000), (200, 400, 500, 690)])
NOISE = 0.02
IDLE_W = 60.0
SWEEP_S = 900.0
_POLES = np.array([0.03, 0.05]), np.array([1.5, 60.0])
_SPEED_LOST_PER_K = 0.001


def read_curve(path, lever):
    table = np.genfromtxt(path, delimiter=",", names=True)
    table.sort(order=lever)
    return np.array([table[lever], table["tokens_per_s"], table["power_w"]])


def steps_from_best(curve, settings, chosen, budget=0.03):
    """How many of the sweep's own steps lie between a setting and the truly best one."""
    speeds = np.interp(settings, curve[0], curve[1])
    best = np.flatnonzero(speeds >= (1 - budget) * speeds[0])[-1]
    return abs(settings.index(chosen) - int(best))


class Plant:
    def __init__(self, curve, seed, room_c=28.0, noise=NOISE):
        self.curve, self.noise = curve, noise
        self.random = np.random.default_rng(seed)
        self.room_c = room_c
        self.drift_k_per_s = self.random.uniform(-4, 4) / SWEEP_S
        self.rise_k = _POLES[0] * IDLE_W
        self.cap, self.is_busy, self.luck = None, False, 1.0

    def start_visit(self):
        self.luck = 1 + self.random.normal(0, self.noise)

    @property
    def setting(self):
        return min(self.cap or np.inf, self.curve[0, -1])

    @property
    def power_w(self):
        return np.interp(self.setting, self.curve[0], self.curve[2]) if self.is_busy else IDLE_W

    @property
    def die_c(self):
        return self.room_c + self.rise_k.sum()

    @property
    def speed(self):
        cold = np.interp(self.setting, self.curve[0], self.curve[1])
        return cold * self.luck * (1 - _SPEED_LOST_PER_K * (self.room_c - 28))

    def settles_at_c(self, setting, room_c):
        return room_c + _POLES[0].sum() * np.interp(setting, self.curve[0], self.curve[2])

    def advance(self, seconds):
        self.rise_k += (_POLES[0] * self.power_w - self.rise_k) * -np.expm1(-seconds / _POLES[1])
        self.room_c += self.drift_k_per_s * seconds

    def read(self):
        power_w = self.power_w * (1 + self.random.normal(0, self.noise))
        return round(self.die_c + self.random.normal(0, 0.3)), power_w


class SimulatedRig:
    def __init__(self, plant, stop_at_c=np.inf):
        self.plant, self.stop_at_c = plant, stop_at_c
        self.rows = []
        self._step()

    def _step(self):
        self.plant.advance(1.0)
        self.rows.append((*self.plant.read(), self.plant.setting, self.plant.room_c))

    def set_cap(self, setting):
        self.plant.cap = setting

    def work(self, phase, seconds):
        self.plant.is_busy, start_s, amount = True, len(self.rows) - 1, 0.0
        self.plant.start_visit()
        for _ in range(round(seconds)):
            self._step()
            amount += self.plant.speed
            if self.plant.die_c >= self.stop_at_c:
                raise TooHot("the die is hot", Work(start_s, len(self.rows) - 1, 0))
        return Work(start_s, len(self.rows) - 1, amount)

    def cool_down(self):
        self.plant.is_busy = False
        for _ in range(120):
            self._step()

    def runs(self):
        die_c, power_w, clock_mhz, _ = np.array(self.rows).T
        columns = {"die": die_c, "power_w": power_w, "sm_clock_mhz": clock_mhz}
        return runs_of([series_of(np.arange(len(die_c), dtype=float), 1.0, GPU, **columns)])


class _Engine(BaseHTTPRequestHandler):
    def do_GET(self):
        self._reply({"data": [{"id": "plant"}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt, answer = len(body["prompt"].split()), body["max_tokens"]
        self.server.serve(answer + prompt / 10)
        self._reply({"usage": {"prompt_tokens": prompt, "completion_tokens": answer}})

    def _reply(self, document):
        with contextlib.suppress(OSError):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass


class _LiveGpu(ThreadingHTTPServer):
    def __init__(self, nvml, plant, lever, time_scale):
        super().__init__(("127.0.0.1", 0), _Engine)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.nvml, self.plant, self.lever, self.time_scale = nvml, plant, lever, time_scale
        self.busy_until_s, self.lock, self.closed = 0.0, threading.Lock(), threading.Event()
        self.hottest_c = 0.0

    def serve(self, tokens):
        """One request at a time."""
        with self.lock:
            self._follow_cap()
            self.busy_until_s = max(self.busy_until_s, time.monotonic()) + tokens / self.plant.speed
            done_s = self.busy_until_s
        time.sleep(max(0.0, done_s - time.monotonic()))

    def heat(self):
        then_s = time.monotonic()
        while not self.closed.wait(0.02):
            with self.lock:
                now_s = time.monotonic()
                self._follow_cap()
                self.plant.is_busy = now_s < self.busy_until_s + 0.05
                self.plant.advance(self.time_scale * (now_s - then_s))
                die_c, power_w = self.plant.read()
            then_s, self.hottest_c = now_s, max(self.hottest_c, die_c)
            busy_pct = 100 * self.plant.is_busy
            self.nvml.set(die_c=die_c, power_mw=1000 * power_w, utilization_pct=busy_pct)

    def _follow_cap(self):
        cap = self.nvml.get(0, "locked_max_mhz")
        if self.lever == "power_limit_w":
            cap = self.nvml.get(0, "power_limit_mw") / 1000
        if cap != self.plant.cap:
            self.plant.cap = cap
            self.plant.start_visit()


@contextlib.contextmanager
def live_gpu(nvml, plant, lever="clock_mhz", time_scale=1.0):
    """Its heat moves `time_scale` times as fast as the clock."""
    top = plant.curve[0, -1]
    if lever == "clock_mhz":
        nvml.set(sm_clock_mhz=top, max_clock_mhz=top)
    else:
        nvml.set(power_limit_mw=1000 * top, min_power_limit_mw=1000 * plant.curve[0, 0])
    with _LiveGpu(nvml, plant, lever, time_scale) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        heater = threading.Thread(target=server.heat, daemon=True)
        heater.start()
        try:
            yield server
        finally:
            server.closed.set()
            heater.join()
            server.shutdown()
