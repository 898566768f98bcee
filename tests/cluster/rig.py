"""A fleet of stand-in exporters, and the real server reading it."""

import contextlib
import json
import subprocess

from tests.support.components import ROOT
from tests.support.exporter import dcgm_text, serving
from tests.support.figures import figures_of, finding
from tests.support.processes import eventually
from tests.support.server import serving_ledger
from thermoledger.model.devices import gpu_device

DEPLOY = ROOT / "deploy"
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
# A GPU is missed after two seconds, and its debt is forgiven after ten.
HURRIED = "[diagnosis]\nmissing_after_s = 2\n[ledger]\nwindow_hours = 0.003\n"
HOSTS = ("n1", "n2", "n3", "n4")


class Hosts:
    """`die_c[host][index]` is what a GPU reads; None takes it off the bus."""

    def __init__(self, names=HOSTS):
        self.die_c = {name: [50, 50] for name in names}

    def answer(self, _request):
        return "".join(
            dcgm_text([{"GPU_TEMP": c} if c else {} for c in gpus], host)
            for host, gpus in self.die_c.items()
        )


def section(name, **keys):
    return f"[{name}]\n" + "".join(f"{k} = {json.dumps(v, default=str)}\n" for k, v in keys.items())


@contextlib.contextmanager
def server_for(folder, hosts, settings, **options):
    """The settings stay in `folder / "settings.toml"`, and the ledger in `folder / "state"`."""
    folder.mkdir(exist_ok=True)
    (folder / "settings.toml").write_text(HURRIED + settings)
    with serving(hosts.answer) as exporter:
        flags = ("--config", folder / "settings.toml", "--source", f"scrape:{exporter}")
        with serving_ledger(folder / "state", *flags, "--interval", 0.3, **options) as server:
            yield server


def events(server, kind="cluster", **options):
    found = server.get("/api/v1/events", params={"kind": kind}, **options).json()["events"]
    return [(event["code"], event["subject"]) for event in reversed(found)]


def wait_for_gpus(server, count, **options):
    def are_known():
        return len(server.get("/api/v1/devices", **options).json()["devices"]) == count

    eventually(are_known)


def gpu(host, debt_minutes=0.0, *kinds, index=0, cause="device"):
    """As much of a GPU's figures as the decisions read."""
    device = gpu_device(uuid=f"GPU-{host}-{index}", host=host, index=index)
    findings = [finding(kind, cause) for kind in kinds]
    return figures_of(device, {"die": 60.0}, findings, debt_minutes=debt_minutes)
