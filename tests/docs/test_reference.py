"""The reference names all that the product has, and nothing that it lacks."""

import argparse
import inspect
import re

import httpx
import msgspec
import pytest

from tests.docs.manual import PAGES, blocks, prose_of, section_of, spans, tables, text_of
from tests.released import surface
from tests.support.components import ROOT
from tests.support.exporter import serving
from tests.support.processes import THERMOLEDGER, eventually, free_port, running
from tests.support.server import serving_ledger
from tests.support.sysfs_tree import SysfsTree
from thermoledger.cli import main as cli
from thermoledger.diagnosis.kinds import FINDING_KINDS
from thermoledger.gate import HeatGate
from thermoledger.gate.metrics import Values
from thermoledger.gate.settings import NUMBER_VARIABLES
from thermoledger.model.settings import SECTIONS
from thermoledger.sim.scenarios import SCENARIOS
from thermoledger.sources.registry import spec_forms

REFERENCE = "docs/reference.md"


def rows(page, heading, first_header=""):
    text = section_of(page, heading) if heading else text_of(page)
    return [
        row for table in tables(text) if table[0][0].startswith(first_header) for row in table[1:]
    ]


def column(index, *where):
    return {span for row in rows(*where) for span in spans(row[index])}


def test_commands():
    assert column(0, REFERENCE, "Commands") == set(cli.COMMANDS)


@pytest.mark.parametrize("name", cli.COMMANDS)
def test_help_describes_every_flag(name):
    (commands,) = (a for a in cli._parser(name)._actions if a.nargs == argparse.PARSER)
    actions = commands.choices[name]._actions
    assert [a.option_strings for a in actions if a.option_strings and not a.help] == []


def test_environment_variables():
    real = {line.split()[1] for line in surface.settings(None) if line.startswith("variable")}
    real |= set(re.findall(r"THERMOLEDGER_\w+", text_of("install.sh")))
    listed = {name.rstrip("…") for name in column(0, REFERENCE, "Environment variables")}
    assert listed == {re.sub(r"(?<=_HEAT_).*", "", name) for name in real}


def test_every_setting_is_on_the_page_that_the_reference_gives_for_it():
    described = {}
    for names, links in rows(REFERENCE, "Settings", "Section"):
        pages = [f"docs/{name}" for name in re.findall(r"\((\w+\.md)", links)] or [REFERENCE]
        quoted = [
            each for page in pages for each in (*spans(prose_of(page)), *blocks(page, "toml"))
        ]
        words = set(re.findall(r"\w+", " ".join(quoted)))
        described |= {name.strip("[]"): words for name in spans(names)}
    assert set(described) == set(SECTIONS)
    keys = (line.split()[1] for line in surface.settings(None) if line.startswith("setting"))
    parts = (key.split(".") for key in keys)
    assert sorted({".".join(key) for key in parts if key[-1] not in described[key[0]]}) == []


def settings_rows():
    """The section, keys and stated defaults of each row of each table of settings."""
    for header, *body in (table for page in PAGES for table in tables(prose_of(page))):
        if header[0].startswith("Key in"):
            for section in spans(header[0]):
                for keys, second, *_ in body:
                    defaults = second.split(", ") if header[1] == "Default" else []
                    yield section.strip("[]"), spans(keys), defaults


def test_the_tables_of_settings_have_real_keys_and_defaults():
    real, shapes = set(surface.settings(None)), dict(surface.sections())
    compared, wrong = 0, []
    for section, keys, stated in settings_rows():
        assert [key for key in keys if f"setting {section}.{key}" not in real] == []
        if section not in shapes or len(stated) != len(keys):
            continue
        defaults = {field.name: field.default for field in msgspec.structs.fields(shapes[section])}
        for key, words in zip(keys, stated, strict=True):
            if re.fullmatch(r"[\d.]+|true|false|none|`[^`]+`", words):
                value = words.strip("`") if "`" in words else words.replace("none", "null")
                default = None if defaults[key] == () else defaults[key]
                compared += 1
                if default != (value if "`" in words else msgspec.json.decode(value)):
                    wrong.append(f"{section}.{key} is {default!r}, not {words}")
    assert wrong == []
    assert compared > 60


def test_findings_sources_and_scenarios():
    kinds = [(spans(kind)[0], level) for kind, level, _ in rows("docs/diagnosis.md", "Findings")]
    assert kinds == [(name, kind.severity) for name, kind in FINDING_KINDS.items()]
    assert column(0, "docs/sources.md", None, "Source") == set(spec_forms().split(", "))
    assert column(0, "docs/simulator.md", None, "Scenario") == {*SCENARIOS, "fleet"}


def listed_routes(heading):
    """Each route with the parameters that the reference shows for it."""
    named = (span.partition("?") for span in column(0, REFERENCE, heading, "Route"))
    return {route: set(re.findall(r"(\w+)=", query)) for route, _, query in named}


def listed_metrics(heading, prefix):
    return {prefix + name for name in column(1, REFERENCE, heading, "About")}


def served_metrics(client):
    page = eventually(lambda: client.get("/metrics"), ignoring=(httpx.TransportError,))
    return set(re.findall(r"^# TYPE (\w+)", page.text, re.MULTILINE))


def spellings(path, parameters):
    """As the reference writes a path: with ID for an id, and once for each value of a choice."""
    paths = [path]
    for parameter in (each for each in parameters if each["in"] == "path"):
        values = parameter["schema"].get("enum", ["ID"])
        paths = [p.replace(f"{{{parameter['name']}}}", value) for p in paths for value in values]
    return paths


def test_the_servers_routes_and_metrics(tmp_path):
    # One metric appears only with a scheduler. This one's scontrol just fails.
    config = tmp_path / "settings.toml"
    config.write_text(f'[slurm]\nconf = "{config}"\nscontrol = "false"\n')
    with serving_ledger(tmp_path, "--config", config) as client:
        paths, metrics = client.get("/openapi.json").json()["paths"], served_metrics(client)
    real = {
        f"{method.upper()} {spelled}": route.get("parameters", ())
        for path, methods in paths.items()
        for method, route in methods.items()
        for spelled in spellings(path, route.get("parameters", ()))
    }
    listed = listed_routes("The server's routes")
    assert set(listed) == set(real)
    for route, parameters in listed.items():
        assert parameters <= {each["name"] for each in real[route]}, route
    assert listed_metrics("The server's metrics", "thermoledger_") == metrics


def listening(*words):
    address = f"127.0.0.1:{free_port()}"
    client = httpx.Client(base_url=f"http://{address}", trust_env=False)
    return running(*THERMOLEDGER, *words, "--listen", address), client


def test_the_guards_routes_and_metrics(tmp_path):
    heading, tree = "The guard's routes and metrics", SysfsTree(tmp_path)
    tree.spark(60)
    guard, client = listening("guard", "--source", tree.spec)
    with guard, client:
        metrics = served_metrics(client)
        answers = [client.request(*route.split()) for route in listed_routes(heading)]
    assert [answer.status_code for answer in answers] == [200] * 3
    assert listed_metrics(heading, "thermoledger_guard_") == metrics


def test_the_routers_metrics():
    with serving(lambda _: {"data": []}) as backend:
        router, client = listening("route", "--backend", backend)
        with router, client:
            real = {name.removeprefix("thermoledger_route_") for name in served_metrics(client)}
    assert column(0, "docs/router.md", "Metrics") == real


def test_the_gates_settings_and_metrics():
    page, sources = "docs/gate.md", (ROOT / "src/thermoledger/gate").glob("*.py")
    keywords = set(inspect.signature(HeatGate).parameters) - {"gather"}  # which has its own section
    assert column(0, page, "Settings", "Keyword") == keywords
    read = {name for path in sources for name in re.findall(r'variable\("(\w+)"', path.read_text())}
    assert column(1, page, "Settings", "Keyword") == read | set(NUMBER_VARIABLES.values())
    assert column(0, page, "Metrics") == {f"thermoledger_{name}" for name in Values._fields}
