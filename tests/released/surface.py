"""Every public name that the product shows, one to a line, found by running it.

`python -m tests.released.surface > tests/released/names.txt`, on a release, renews the list.
"""

import argparse
import contextlib
import importlib
import inspect
import io
import json
import re
import tempfile
import time
from pathlib import Path

import httpx
import msgspec
import numpy as np

import thermoledger
from tests.support.processes import THERMOLEDGER, eventually, free_port, running
from tests.support.server import serving_ledger
from tests.support.sysfs_tree import SysfsTree
from thermoledger.cli import main as cli

NAMES = Path(__file__).with_name("names.txt")
HOT_GPU = "GPU-5fd4c1a2-77b0-4e3d-9c11-0a6be2f48d01"
_PACKAGE = Path(thermoledger.__file__).parent
# The keys of these are data, such as the names of sensors.
_MAPS = {"sensors", "cycles_by_range_k", "errors", "results", "numbers", "now", "sources"}
_SECTION_READ = re.compile(r'\.section\(\s*"(\w+)",\s*(\w+)')


def flags(_):
    for name in cli.COMMANDS:
        (commands,) = (a for a in cli._parser(name)._actions if a.nargs == argparse.PARSER)
        for action in commands.choices[name]._actions:
            for flag in action.option_strings or ["ARGUMENT"]:
                yield f"flag {name} {flag}"
                yield from (f"flag {name} {flag} {choice}" for choice in action.choices or ())


def _sources():
    return {path: path.read_text() for path in _PACKAGE.rglob("*.py")}


def sections():
    """The name and class of each section of the settings file that the product reads."""
    sources = _sources()
    read = {pair for text in sources.values() for pair in _SECTION_READ.findall(text)}
    for section, shape in read:
        for path in (path for path, text in sources.items() if f"\nclass {shape}(" in text):
            module = ".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts)
            yield section, getattr(importlib.import_module(module), shape)


def settings(_):
    for section, shape in sections():
        yield from (f"setting {key}" for key in _keys(section, msgspec.inspect.type_info(shape)))
    for text in _sources().values():
        yield from (f"variable {name}" for name in re.findall(r'"(THERMOLEDGER_\w+)"', text))


def _keys(path, described):
    for field in getattr(described, "fields", ()):
        yield f"{path}.{field.encode_name}"
        yield from _keys(f"{path}.{field.encode_name}", field.type)
    parts = [getattr(described, name, None) for name in ("item_type", "value_type")]
    for part in filter(None, [*parts, *getattr(described, "types", ())]):
        yield from _keys(path, part)


def python_names(_):
    for name in ("thermoledger.api", "thermoledger.gate"):
        module = importlib.import_module(name)
        for public in module.__all__:
            found = getattr(module, public)
            members = vars(found) if inspect.isclass(found) else {}
            own = {f"{public}.{key}": getattr(found, key) for key in members if key[0] != "_"}
            for label, member in ({public: found} | own).items():
                yield f"python {name}.{label}"
                with contextlib.suppress(TypeError, ValueError):
                    parameters = inspect.signature(member).parameters
                    yield from (f"python {name}.{label}({each})" for each in parameters)


def command_fields(folder):
    log, ledger = _imported_log(folder)
    tree = _warm_box(folder)
    for words in (
        ["report", log],
        ["status", "--at", "last", *ledger],
        ["explain", HOT_GPU, "--at", "last", *ledger],
        ["maintenance", *ledger],
        ["doctor", "--source", tree.spec],
        ["guard", "--replay", log, "--warn", "70", "--critical", "80"],
        ["simulate", "--scenario", "spark-trio", "--duration", "60", "--warmup", "0"],
    ):
        yield from _fields(f"field {words[0]} ", json.loads(_run(*words, "--json")))


def server_names(folder):
    _imported_log(folder)
    (folder / "config").write_text("[ledger]\nwindow_hours = 72\n")
    words = "--source", _warm_box(folder).spec, "--config", folder / "config"
    with serving_ledger(folder / "state", *words) as client:
        for path, methods in client.get("/openapi.json").json()["paths"].items():
            for method, route in methods.items():
                yield f"route {method.upper()} {path}"
                for parameter in route.get("parameters", ()):
                    yield f"route {method.upper()} {path} {parameter['name']}"
        yield from (f"route GET {path}" for path in ("/", "/docs") if client.get(path).is_success)
        eventually(lambda: client.get("/api/v1/device", params={"id": HOT_GPU}).json().get("model"))
        eventually(lambda: "thermoledger_temperature_celsius{" in client.get("/metrics").text)
        eventually(lambda: "thermoledger_finding" in _samples(client.get("/metrics").text))
        event = {"time_s": time.time(), "kind": "guard", "code": "warning", "reason": "Hot."}
        for path, body in {
            "events": event,
            "cooldowns": {"device": HOT_GPU, "force": True},
            "maintenance": {"job": "dust", "host": "node-1"},
        }.items():
            answer = client.post(f"/api/v1/{path}", json=body).raise_for_status()
            yield from _fields(f"field POST /api/v1/{path} ", answer.json())
        own = "device", "device/days", "diagnosis/device"
        whole = "devices", "sources", "placement", "cooldowns", "diagnosis", "maintenance", "events"
        for name in (*own, *whole):
            answer = client.get(f"/api/v1/{name}", params={"id": HOT_GPU} if name in own else {})
            yield from _fields(f"field GET /api/v1/{name} ", answer.raise_for_status().json())
        yield from _fields("field GET /healthz ", client.get("/healthz").json())
        yield from _metrics(client.get("/metrics").text)


def guard_and_router_names(folder):
    guard_at, router_at, absent = (f"127.0.0.1:{free_port()}" for _ in range(3))
    guard = "guard", "--source", _warm_box(folder).spec, "--state-dir", folder / "guard"
    router = "route", "--backend", f"http://{absent}={HOT_GPU}"
    with (
        running(*THERMOLEDGER, *guard, "--listen", guard_at),
        running(*THERMOLEDGER, *router, "--listen", router_at),
        httpx.Client(trust_env=False) as client,
    ):

        def get(address, path):
            url = f"http://{address}{path}"
            return eventually(lambda: client.get(url), ignoring=(httpx.TransportError,))

        eventually(lambda: "TSOC" in get(guard_at, "/api/v1/guard").text)
        yield from _fields("field guard /api/v1/guard ", get(guard_at, "/api/v1/guard").json())
        yield from _fields("field route /healthz ", get(router_at, "/healthz").json())
        yield from _metrics(get(guard_at, "/metrics").text + get(router_at, "/metrics").text)


def _fields(path, value, is_map=False):
    if isinstance(value, list):
        for item in value:
            yield from _fields(f"{path}[]", item)
    elif isinstance(value, dict):
        for key, inner in value.items():
            if not is_map:
                yield f"{path}.{key}"
            is_data = key in _MAPS or (key == "values" and "guard" in path)
            yield from _fields(f"{path}.{'*' if is_map else key}", inner, is_data)


def _samples(page):
    return "\n".join(line for line in page.splitlines() if not line.startswith("#"))


def _metrics(page):
    yield from (f"metric {found}" for found in re.findall(r"^# TYPE (.*)", page, re.MULTILINE))
    for name, labels in re.findall(r"^(\w+)\{(.*)\}", page, re.MULTILINE):
        yield from (f"metric {name}{{{label}}}" for label in re.findall(r'(\w+)="', labels))


def _run(*words):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert cli.main(list(map(str, words))) == 0
    return printed.getvalue()


def _warm_box(folder):
    tree = SysfsTree(folder / "sys")
    tree.spark(60)
    return tree


def _imported_log(folder):
    """Two hours of yesterday on a node whose GPU 1 has a poor cooler."""
    noon_s = (time.time() // 86400 - 0.5) * 86400
    power_w = np.repeat(np.random.default_rng(0).uniform(100, 650, 60), 24)
    rows = ["timestamp,uuid,index,name,temperature.gpu,power.draw [W],clocks.sm [MHz]"]
    for index in range(8):
        resistance, die_c = 0.09 if index == 1 else 0.06, 50.0
        for step, watts in enumerate(power_w):
            die_c += 0.2 * (30 + resistance * watts - die_c)
            at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(noon_s + 5 * step))
            rows.append(f"{at},{HOT_GPU[:-1]}{index},{index},H100,{die_c:.0f},{watts:.1f},1980")
    log, ledger = folder / "log.csv", ["--state-dir", folder / "state"]
    log.write_text("\n".join(rows))
    _run("import", log, "--host", "node-1", *ledger)
    return log, ledger


PARTS = flags, settings, python_names, command_fields, server_names, guard_and_router_names

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for part in PARTS:
            Path(scratch, part.__name__).mkdir()
            print(f"[{part.__name__}]", *sorted(set(part(Path(scratch, part.__name__)))), sep="\n")
