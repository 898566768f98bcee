import contextlib
import csv
import json
import re
import subprocess

import httpx
import yaml

from tests.cluster.rig import DEPLOY, QUIET, Hosts, section, server_for, wait_for_gpus
from tests.support.components import require_program
from tests.support.exporter import dcgm_text, gpu_uuid, serving
from tests.support.metrics_servers import prometheus
from tests.support.processes import THERMOLEDGER, eventually, free_port, running
from thermoledger.diagnosis.kinds import FINDING_KINDS
from thermoledger.sources.exporters.metrics import rules_for

RULES = DEPLOY / "prometheus/rules.yml"


def rules():
    return [
        rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]
    ]


def get(url, **params):
    return httpx.get(url, params=params, timeout=60, trust_env=False)


@contextlib.contextmanager
def alertmanager(folder, port, webhook):
    config = {
        "route": {
            "receiver": "test",
            "group_by": ["..."],
            "group_wait": "0s",
            "group_interval": "1s",
        },
        "receivers": [{"name": "test", "webhook_configs": [{"url": webhook}]}],
    }
    (folder / "alertmanager.yml").write_text(json.dumps(config))
    with running(
        require_program("prometheus-alertmanager"),
        f"--config.file={folder / 'alertmanager.yml'}",
        f"--storage.path={folder / 'alerts'}",
        f"--web.listen-address=127.0.0.1:{port}",
        "--cluster.listen-address=",
        **QUIET,
    ):
        yield


def test_a_finding_reaches_alertmanager_and_resolves(tmp_path):
    heard = {}

    def hear(request):
        for alert in json.loads(request.body)["alerts"]:
            if alert["labels"].get("cause") == "device":
                heard[alert["status"]] = alert
        return ""

    hosts, port = Hosts(["n1"]), free_port()
    url = f"http://127.0.0.1:{port}"
    with serving(hear) as webhook, serving(lambda _: (500, "")) as broken:
        keys = {"urls": [broken, url], "interval_s": 0.3}
        settings = section("alertmanager", **keys) + 'labels = {cluster = "east"}'
        with server_for(tmp_path, hosts, settings) as server:
            wait_for_gpus(server, 2)
            hosts.die_c["n1"] = [50, None]
            eventually(
                lambda: f'task_failing{{task="alerts to {url}"}}' in server.get("/metrics").text
            )
            with alertmanager(tmp_path, port, webhook):
                firing = eventually(lambda: heard.get("firing"))
                assert firing["labels"] == {
                    "alertname": "ThermoledgerFinding",
                    "severity": "critical",
                    "id": gpu_uuid("n1", 1),
                    "host": "n1",
                    "kind": "missing",
                    "cause": "device",
                    "cluster": "east",
                }
                assert "Xid 79" in firing["annotations"]["next_step"]
                hosts.die_c["n1"] = [50, 50]
                assert eventually(lambda: heard.get("resolved"))["labels"] == firing["labels"]
                eventually(lambda: get(f"{url}/api/v2/alerts").json() == [])


def test_every_rule_passes_promtool():
    tests = RULES.with_name("rules_test.yml")
    for words in (("check", "rules", RULES), ("test", "rules", tests)):
        subprocess.run([require_program("promtool"), *words], check=True)
    checks = [c for t in yaml.safe_load(tests.read_text())["tests"] for c in t["alert_rule_test"]]
    for fires in (True, False):
        tested = {check["alertname"] for check in checks if bool(check["exp_alerts"]) == fires}
        assert tested == {rule["alert"] for rule in rules()}


def test_the_rules_and_the_server_agree_on_each_findings_severity():
    for row in FINDING_KINDS.values():
        severities = [
            rule["labels"]["severity"]
            for rule in rules()
            if (found := re.search(r'incident\{severity="(\w+)"', rule["expr"]))
            and found[1] == row.severity
        ]
        assert severities == [row.severity]


def test_every_listed_counter_is_read():
    lines = (DEPLOY / "prometheus/dcgm-counters.csv").read_text().splitlines()
    rows = list(csv.reader(line for line in lines if line and not line.startswith("#")))
    assert {(len(row), row[1].strip()) for row in rows} == {(3, "gauge"), (3, "counter")}
    assert all(rules_for(row[0]) for row in rows)
    channels = {rule.channel.removeprefix("+") for row in rows for rule in rules_for(row[0])}
    assert channels >= {rule.channel for rule in rules_for("DCGM_FI_DEV_CLOCKS_EVENT_REASONS")}
    assert sum("nvlink" in channel for channel in channels) == 3


def test_every_query_finds_what_the_real_processes_export(tmp_path):
    dashboard = json.loads((DEPLOY / "grafana/dashboard.json").read_text())
    variables = {"$host": ".*", "$__range": "1m", "$__rate_interval": "1m"}
    throttled = {"GPU_TEMP": 90, "CLOCKS_EVENT_REASONS": 0x20}
    hosts = Hosts(["n1", "n2"])
    cool_text = hosts.answer
    hosts.answer = lambda request: cool_text(request) + dcgm_text([throttled], "n3")
    guard, router = (f"127.0.0.1:{free_port()}" for _ in range(2))
    no_nodes = {"items": [], "metadata": {}}
    with contextlib.ExitStack() as stack:
        engine = stack.enter_context(serving(lambda _: {"data": [{"id": "m"}]}))
        exporter = stack.enter_context(serving(hosts.answer))
        api = stack.enter_context(serving(lambda _: no_nodes))
        broken = stack.enter_context(serving(lambda _: (500, "")))
        for words in (
            ("guard", "--source", f"scrape:{exporter}", "--listen", guard),
            ("route", "--backend", engine, "--listen", router),
        ):
            stack.enter_context(running(*THERMOLEDGER, *words))
        settings = section("kubernetes", url=api, interval_s=0.3)
        settings += section("alertmanager", urls=[broken])
        server = stack.enter_context(server_for(tmp_path, hosts, settings))
        wait_for_gpus(server, 5)
        hosts.die_c["n1"] = [50, None]
        server.post(
            "/api/v1/cooldowns", json={"device": "n2/gpu0", "force": True}
        ).raise_for_status()
        chat = f"http://{router}/v1/chat/completions"
        eventually(
            lambda: httpx.post(chat, json={"model": "m"}, trust_env=False).is_success,
            ignoring=httpx.TransportError,
        )
        targets = [{"targets": [server.base_url.netloc.decode(), guard, router]}]
        job = {"job_name": "thermoledger", "scrape_interval": "1s", "static_configs": targets}
        # A second job stands for a second server of the same ledger.
        twin = job | {
            "job_name": "twin",
            "static_configs": [{"targets": targets[0]["targets"][:1]}],
        }
        config = {"scrape_configs": [job, twin], "rule_files": [str(RULES)]}
        url = stack.enter_context(prometheus(tmp_path, config=config))

        def results(query):
            for name, value in variables.items():
                query = query.replace(name, value)
            answer = get(f"{url}/api/v1/query", query=query).json()
            assert answer["status"] == "success", answer
            return answer["data"]["result"]

        eventually(lambda: len(results("thermoledger_store_up")) == 2)
        for metric in set(re.findall(r"thermoledger_\w+", RULES.read_text())):
            eventually(lambda: results(metric) or print(metric))  # noqa: B023
        shown = {}
        for panel in dashboard["panels"]:
            (target,) = panel["targets"]
            found = eventually(lambda: results(target["expr"]) or print(target))  # noqa: B023
            assert set(re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))) <= {
                *found[0]["metric"]
            }
            shown[panel["title"]] = [(row["metric"].get("host"), row["value"][1]) for row in found]
    assert shown["Hottest die"] == [(None, "90")]
    assert shown["GPUs with debt"] == [(None, "1")]
    assert len(shown["Most thermal debt"]) <= 5
    assert ("n2", "0.5") in shown["Cooldowns"]
