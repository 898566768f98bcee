"""A hall of 25 hosts behind real exporters, with an hour of history and a few planted faults."""

import contextlib
import itertools
import time

import numpy as np

from tests.support.exporter import dcgm_text, gpu_uuid, serving
from tests.support.processes import eventually, free_port
from tests.support.series import series_of
from tests.support.server import serving_ledger
from thermoledger.ledger.ledger import open_ledger
from thermoledger.ledger.recording.importing import import_series
from thermoledger.model.devices import gpu_device

MODEL, GPUS_PER_HOST = "H100", 3
CLOUD = [f"ip-10-120-33-{n}.us-west-2.compute.internal" for n in (147, 148, 149)]
HOSTS = [*(f"node-{n}" for n in range(1, 23)), *CLOUD]
HOT_HOST, HOT_GPU, STOPPED_HOST = "node-7", ("node-12", 1), "node-3"
REPLACED_ID = "GPU-replaced"


def place(host):
    rack, slot = divmod(HOSTS.index(host), 11)
    return {"rack": f"r{rack + 1}", "height": str(40 - 3 * slot)}


def usual_c(host, index):
    """Below the threshold even on the hot host, and node-1 is the coolest of all."""
    planted_k = 14 * (host == HOT_HOST) + 15 * ((host, index) == HOT_GPU) - (host == "node-1")
    return 56 + index + planted_k


def history(now_s):
    def steady(time_s, uuid, host, index, die_c):
        labels = tuple(place(host).items())
        device = gpu_device(uuid=uuid, host=host, index=index, name=MODEL, labels=labels)
        level = np.ones(len(time_s))
        return series_of(time_s, 30, device, die=die_c * level, power_w=400 * level)

    time_s = now_s - np.arange(3600, 0, -30)
    yield steady(time_s - 7200, REPLACED_ID, "node-2", 0, 86)
    for host, index in itertools.product(HOSTS, range(GPUS_PER_HOST)):
        yield steady(time_s, gpu_uuid(host, index), host, index, usual_c(host, index))


class Hall:
    def __init__(self, folder):
        self.folder, self.url = folder, f"http://127.0.0.1:{(port := free_port())}"
        self.held_c = {}  # by host and index
        self.stopped = set()
        self._port, self._scrapes = port, itertools.count()
        self._server = contextlib.ExitStack()

    @contextlib.contextmanager
    def running(self):
        with open_ledger(self.folder) as ledger:
            import_series(ledger, history(time.time()), time.time())
        (self.folder / "settings.toml").write_text("[cooldown]\nautomatic = false\n")
        with serving(self._answer) as url, self._server:
            (self.folder / "targets").write_text("".join(f"{url}/{n}\n" for n in range(len(HOSTS))))
            self.restart()
            eventually(lambda: len(self.client.get("/api/v1/incidents").json()["incidents"]) == 2)
            yield self

    def restart(self):
        self._server.close()
        words = "--source", f"scrape:@{self.folder / 'targets'}", "--interval", 1
        words += "--config", self.folder / "settings.toml"
        server = serving_ledger(self.folder, *words, port=self._port)
        self.client = self._server.enter_context(server)

    def _answer(self, request):
        host = HOSTS[int(request.path[1:])]
        if host in self.stopped:
            return 503, "stopped"
        power = {"POWER_USAGE": 400 + next(self._scrapes) % 7 / 10}
        slots = [(host, index) for index in range(GPUS_PER_HOST)]
        gpus = [{"GPU_TEMP": self.held_c.get(slot, usual_c(*slot))} | power for slot in slots]
        return dcgm_text(gpus, host, model=MODEL, **place(host))
