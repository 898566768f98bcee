import contextlib
import json
import shutil
import signal
import tomllib

import httpx
import pytest
import yaml

from tests.cluster.rig import (
    DEPLOY,
    HOSTS,
    HURRIED,
    Hosts,
    events,
    section,
    server_for,
    wait_for_gpus,
)
from tests.cluster.schedulers import endpoint, running_kubernetes
from tests.support.components import ROOT
from tests.support.exporter import dcgm_text, gpu_uuid, serving
from tests.support.processes import THERMOLEDGER, eventually, free_port, running
from tests.support.server import serving_ledger
from thermoledger.actuators.cluster.kubernetes_nodes import KubernetesMarker
from thermoledger.cli.main import _parser, main
from thermoledger.control.cluster.marks import Concern
from thermoledger.model.errors import ThermoledgerError
from thermoledger.net import kubernetes
from thermoledger.net.kubernetes import KubernetesApi

CHART = DEPLOY / "helm/thermoledger"
THEIR_TAINT = {"key": "example.com/repair", "value": "fan", "effect": "NoSchedule"}
HOT = Concern("hot_peer", "GPU 0 runs hot.", 130.0, "n1", ())
VALUES = {
    "image": {"repository": "thermoledger"},
    "exporters": [{"namespace": "gpus", "name": "dcgm"}],
    "marks": {"maxShare": 0.5, "debtMinutes": 0.01, "holdSeconds": 0, "intervalSeconds": 0.3},
    "router": {"backends": [{"namespace": "models", "name": "llm", "port": "http"}]},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "settings": HURRIED,
}


@pytest.fixture(scope="module")
def running_api(tmp_path_factory):
    with running_kubernetes(tmp_path_factory.mktemp("kubernetes")) as api:
        for name in ("heat", "gpus", "models"):
            api.create("/api/v1/namespaces", name)
        # In place of the Prometheus Operator's definition, which is not installed.
        schema = {
            "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        }
        spec = {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        }
        path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
        api.create(path, "servicemonitors.monitoring.coreos.com", spec=spec)
        eventually(lambda: api.get("/apis/monitoring.coreos.com/v1").is_success)
        yield api


@pytest.fixture
def api(running_api):
    running_api.delete("/api/v1/nodes")
    for name in HOSTS:
        running_api.create(
            "/api/v1/nodes",
            name,
            metadata={"labels": {"team": "a"}},
            spec={"taints": [THEIR_TAINT]},
            status={"conditions": [{"type": "Ready", "status": "True"}]},
        )
    return running_api


def state(api, name):
    node = api.node(name)
    return node["metadata"]["labels"], node["spec"]["taints"], node["status"]["conditions"]


def states(api):
    return [state(api, name) for name in HOSTS]


def marker(api):
    return KubernetesMarker(KubernetesApi(**api.access))


def install(api, *flags):
    (api.folder / "values.json").write_text(json.dumps(VALUES))
    words = ("upgrade", "--install", "tl", CHART, "-n", "heat", "-f", api.folder / "values.json")
    done = api.helm(*words, *flags)
    assert (done.returncode, done.stderr) == (0, "")


def token_of(api, component):
    path = f"/api/v1/namespaces/heat/serviceaccounts/tl-thermoledger-{component}/token"
    return api.post(path, json={"spec": {}}).json()["status"]["token"]


def chart_settings(api, component, folder):
    """The installed file, with the address and the files that a pod would find."""
    stored = api.get("/api/v1/namespaces/heat/configmaps/tl-thermoledger-settings").json()
    (folder / "token").write_text(token_of(api, component))
    shutil.copy(api.ca_file, folder / "ca.crt")
    text = stored["data"]["settings.toml"].replace("https://kubernetes.default.svc", api.url)
    text = text.replace("/var/run/secrets/kubernetes.io/serviceaccount", str(folder))
    assert tomllib.loads(text)["kubernetes"]["url"] == api.url
    text = text.replace("[kubernetes]", "[kubernetes]\ndiscovery_interval_s = 0.3")
    (folder / "settings.toml").write_text(text)
    return folder / "settings.toml"


def rights(api, component, namespace):
    """Beyond those that every account has."""
    answer = api.post(
        "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews",
        json={"spec": {"namespace": namespace}},
        headers={"Authorization": f"Bearer {token_of(api, component)}"},
    )
    return {
        f"{verb} {resource}"
        for rule in answer.json()["status"]["resourceRules"]
        for verb in rule["verbs"]
        for resource in rule["resources"]
        if not resource.startswith("self")
    }


def port_of(url):
    return int(url.rpartition(":")[2])


def test_the_charts_server_finds_exporters_and_marks_beside_another_owner(api, tmp_path, capsys):
    install(api, "--set", "marks.dryRun=false")
    config, before = chart_settings(api, "server", tmp_path), states(api)
    die_c = {name: [50, 50] for name in HOSTS}

    def exporter(node):
        # Its own host label is its pod's name.
        return lambda _: dcgm_text(
            [{"GPU_TEMP": c} if c else {} for c in die_c[node]], f"pod-on-{node}"
        )

    with contextlib.ExitStack() as stack:
        for node in HOSTS:
            port = port_of(stack.enter_context(serving(exporter(node))))
            api.publish("gpus", "dcgm", node, port, [endpoint(node, f"pod-on-{node}")])
        flags = ("--config", config, "--interval", 0.3)
        server = stack.enter_context(serving_ledger(tmp_path / "state", *flags))
        wait_for_gpus(server, 8)
        die_c |= {"n1": [50, None], "n2": [90, 50]}
        eventually(lambda: len(state(api, "n1")[2]) == len(state(api, "n2")[2]) == 2)
        labels, taints, conditions = state(api, "n1")
        assert labels.items() >= {"team": "a", "thermoledger/finding": "missing"}.items()
        own = {"key": "thermoledger/avoid", "value": "missing", "effect": "PreferNoSchedule"}
        assert taints == [*before[0][1], own]
        (condition,) = [each for each in conditions if each["type"] == "ThermalAttention"]
        assert (condition["status"], condition["reason"]) == ("True", "Missing")
        assert condition["message"].startswith("n1/gpu1: It has sent no reading")
        assert state(api, "n2")[0] == {"team": "a", "thermoledger/debt-hours": "0"}

        die_c["n3"] = [None, 50]  # the cap is two, so this displaces mere debt
        eventually(lambda: ("kubernetes_taint_put", "n3") in events(server))
        assert state(api, "n2") == before[1]
        die_c |= {name: [50, 50] for name in HOSTS}
        eventually(lambda: states(api) == before)

        api.publish("gpus", "dcgm", "n4", port, [endpoint("n4", "pod-on-n4", ready=False)])
        eventually(lambda: server.get("/api/v1/sources").text.count('"scrape:') == 3)
        die_c["n1"] = [None, 50]
        eventually(lambda: len(state(api, "n1")[2]) == 2)
        server.process.kill()
    shutil.rmtree(tmp_path / "state")
    capsys.readouterr()
    assert main(["cluster", f"--config={config}"]) == 0
    assert "n1  Kubernetes taint: thermoledger/avoid=missing" in capsys.readouterr().out
    hook = yaml.safe_load(api.helm("get", "hooks", "tl", "-n", "heat").stdout)
    assert (
        main([*hook["spec"]["template"]["spec"]["containers"][0]["args"], f"--config={config}"])
        == 0
    )
    assert states(api) == before


def test_it_starts_as_a_dry_run(api, tmp_path):
    hosts, before = Hosts(), [api.node(name) for name in HOSTS]
    settings = section("kubernetes", **api.access, interval_s=0.3, max_share=0.25)
    with server_for(tmp_path, hosts, settings) as server:
        wait_for_gpus(server, 8)
        hosts.die_c["n1"] = [50, None]
        eventually(lambda: events(server) == [("dry_run_kubernetes_taint_put", "n1")])
    assert [api.node(name) for name in HOSTS] == before


def test_each_account_has_only_the_rights_that_it_uses(api):
    slices = "list endpointslices"
    install(api)
    eventually(lambda: rights(api, "server", "gpus") == {"list nodes", slices})
    assert rights(api, "server", "heat") == {"list nodes"}
    assert [rights(api, "router", n) for n in ("models", "gpus", "heat")] == [{slices}] * 3
    assert rights(api, "router", "default") == rights(api, "guard", "heat") == set()

    install(api, "--set", "marks.dryRun=false")
    acting = {"list nodes", "get nodes", "patch nodes", "patch nodes/status"}
    eventually(lambda: rights(api, "server", "heat") == acting)
    token, taints = token_of(api, "server"), state(api, "n1")[1]
    evicting = {"key": "thermoledger/avoid", "effect": "NoExecute"}
    for path, changes in (
        ("", {"spec": {"unschedulable": True}}),
        ("", {"spec": {"taints": []}}),
        ("", {"spec": {"taints": [*taints, evicting]}}),
        ("", {"metadata": {"labels": {"team": None}}}),
        ("", {"metadata": {"annotations": {"a": "b"}}}),
        ("/status", {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}),
        ("/status", {"status": {"capacity": {"cpu": "1"}}}),
    ):
        url = f"/api/v1/nodes/n1{path}?dryRun=All"
        eventually(lambda: "may change only" in api.change(url, changes, token).text)  # noqa: B023
        assert api.change(url, changes).is_success


def test_the_charts_objects_are_accepted_and_their_flags_exist(api):
    install(api, "--set", "guard.privileged=true,server.replicas=2,server.storeSecret=pg")
    assert api.helm("lint", "--strict", CHART, "-f", api.folder / "values.json").returncode == 0
    for kind in ("statefulsets", "deployments", "daemonsets"):
        (workload,) = api.get(f"/apis/apps/v1/namespaces/heat/{kind}").json()["items"]
        template = workload["spec"]["template"]
        (container,) = template["spec"]["containers"]
        args = _parser(container["args"][0]).parse_args(container["args"])
        assert args.listen == f"0.0.0.0:{container['ports'][0]['containerPort']}"
        service = api.get(f"/api/v1/namespaces/heat/services/{workload['metadata']['name']}").json()
        assert service["spec"]["selector"] == template["metadata"]["labels"]
        (monitor,) = api.get("/apis/monitoring.coreos.com/v1/servicemonitors").json()["items"]
        assert (
            monitor["spec"]["selector"]["matchLabels"].items()
            <= service["metadata"]["labels"].items()
        )
        assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    for flags, named in (
        ("image.repository=", "image.repository"),
        ("image.repository=t,server.replicas=2", "storeSecret"),
        ("image.repository=t,marks.dryrun=false", "dryrun"),
    ):
        assert named in api.helm("template", CHART, "--set", flags).stderr


def test_the_server_may_list_the_workers_of_gateways(api):
    flags = ("--set", "image.repository=t,gatewayNamespaces={llm}", "-s", "templates/rbac.yaml")
    objects = yaml.safe_load_all(api.helm("template", CHART, *flags).stdout)
    assert [o["kind"] for o in objects if o["metadata"].get("namespace") == "llm"] == [
        "Role",
        "RoleBinding",
    ]


def test_the_guard_suits_the_gpu_operators_driver_upgrades_and_its_nri_mode(api):
    def guard_pod(*flags):
        install(api, *flags)
        (daemons,) = api.get("/apis/apps/v1/namespaces/heat/daemonsets").json()["items"]
        return daemons["spec"]["template"]

    client = "nvidia.com/gpu.deploy.client"
    spec = guard_pod()["spec"]
    assert client not in spec["nodeSelector"] and spec["runtimeClassName"] == "nvidia"
    api.change("/api/v1/nodes/n1", {"metadata": {"labels": {client: "true"}}})
    try:
        pod = guard_pod("--set", "guard.nri=true")
    finally:
        api.change("/api/v1/nodes/n1", {"metadata": {"labels": {client: None}}})
    assert pod["spec"]["nodeSelector"] == {"nvidia.com/gpu.present": "true", client: "true"}
    assert "runtimeClassName" not in pod["spec"]
    annotation = pod["metadata"]["annotations"]["nvidia.cdi.k8s.io/container.guard"]
    assert annotation == "management.nvidia.com/gpu=all"


def test_the_charts_router_finds_backends_their_gpus_and_their_guards(api, tmp_path):
    install(api)
    config, port = chart_settings(api, "router", tmp_path), free_port()
    for node in HOSTS:
        api.delete(f"/apis/discovery.k8s.io/v1/namespaces/gpus/endpointslices/{node}")
    # Two pods share a node, and the exporter says which GPU is whose.
    text = dcgm_text([{"GPU_TEMP": 50}], "n1", namespace="models", pod="a")
    text += dcgm_text([{}, {"GPU_TEMP": 50}], "n1", namespace="models", pod="b")
    verdict = {"state": "normal", "armed": True, "age_s": 0, "device_ids": [gpu_uuid("n1", 0)]}
    with contextlib.ExitStack() as stack:
        exporter, guard, a, b = (
            stack.enter_context(serving(answer))
            for answer in (
                lambda _: text,
                lambda _: verdict,
                *[lambda _: {"data": [{"id": "m"}]}] * 2,
            )
        )
        api.publish("gpus", "dcgm", "n1", port_of(exporter), [endpoint("n1", "dcgm")])
        api.publish("heat", "tl-thermoledger-guard", "n1", port_of(guard), [endpoint("n1", "g")])
        words = ("route", "--config", config, "--listen", f"127.0.0.1:{port}")
        log = stack.enter_context((tmp_path / "log").open("w"))
        process = stack.enter_context(running(*THERMOLEDGER, *words, stderr=log))
        router = stack.enter_context(
            httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
        )

        def used():
            replies = [router.post("/v1/chat/completions", json={"model": "m"}) for _ in range(20)]
            return {reply.headers.get("X-Thermoledger-Backend") for reply in replies}

        health = eventually(lambda: router.get("/healthz").json(), ignoring=httpx.TransportError)
        assert health["backends"] == 0
        for pod, url in (("a", a), ("b", b)):
            api.publish("models", "llm", pod, port_of(url), [endpoint("n1", pod)])
        eventually(lambda: used() == {a, b})
        verdict["state"] = "critical"
        eventually(lambda: used() == {b})
        verdict["state"] = "normal"
        api.publish("models", "llm", "b", port_of(b), [endpoint("n1", "b", ready=False)])
        eventually(lambda: used() == {a})

        (tmp_path / "token").write_text("expired")
        eventually(lambda: "models/endpointslices: answered 401" in (tmp_path / "log").read_text())
        assert used() == {a}
        config.write_text(config.read_text() + f'[[route.backends]]\nurl = "{b}"\n')
        process.send_signal(signal.SIGHUP)
        eventually(lambda: router.get("/healthz").json()["backends"] == 2)


def test_a_taint_that_is_added_in_between_is_kept(api):
    client, late = KubernetesApi(**api.access), [{"key": "late", "effect": "NoSchedule"}]
    expected, get = [*state(api, "n1")[1], *late], client.get

    def get_and_be_overtaken(*arguments):
        node = get(*arguments)
        if late and late.pop():
            api.change("/api/v1/nodes/n1", {"spec": {"taints": expected}}).raise_for_status()
        return node

    client.get = get_and_be_overtaken
    KubernetesMarker(client).put("n1", HOT, 0)
    assert state(api, "n1")[1][:-1] == expected


def test_a_half_done_mark_is_seen_and_lists_are_paged(api, monkeypatch):
    monkeypatch.setattr(kubernetes, "PAGE_SIZE", 3)
    own, before = marker(api), states(api)
    own.put("n4", HOT, 0)
    assert [node.mark for node in own.survey()] == [None, None, None, own.mark_for(HOT)]
    labels = dict.fromkeys(("thermoledger/finding", "thermoledger/debt-hours"))
    api.change(
        "/api/v1/nodes/n4", {"metadata": {"labels": labels}, "spec": {"taints": before[3][1]}}
    )
    assert own.survey()[3].mark == "ThermalAttention=HotPeer"
    own.lift("n4")
    own.lift("deleted")
    assert states(api) == before


def test_a_pod_with_two_addresses_is_one_endpoint_and_a_port_is_never_guessed(api):
    ports = [{"name": "http", "port": 80}, {"name": "admin", "port": 81}]
    # These addresses are only listed, and never connected to.
    api.publish("default", "s", "a", ports, [endpoint("n1", "p", "2001:db8::1")], "IPv6")
    api.publish("default", "s", "b", ports, [endpoint("n1", "p", "192.0.2.1")], "IPv4")
    api.publish("default", "s", "c", ports, [endpoint("n2", "q", "2001:db8::2")], "IPv6")
    api.publish("default", "s", "d", [], None, "IPv4")
    client = KubernetesApi(**api.access)
    found = [(str(each.address), each.node) for each in client.endpoints("default", "s", "http")]
    assert found == [("192.0.2.1:80", "n1"), ("[2001:db8::2]:80", "n2")]
    with pytest.raises(
        ThermoledgerError, match="set `port` for default/s; its ports are: http, admin"
    ):
        client.endpoints("default", "s", None)
    with pytest.raises(ThermoledgerError, match=r"403 Forbidden: .*cannot list resource"):
        KubernetesApi(api.url, None, str(api.ca_file)).endpoints("default", "s", 80)


def test_the_container_file_copies_what_exists():
    lines = [line.split() for line in (DEPLOY / "Containerfile").read_text().splitlines()]
    copied = [
        w for line in lines if line[:1] == ["COPY"] and "--" not in line[1] for w in line[1:-1]
    ]
    assert "pyproject.toml" in copied
    assert all((ROOT / name).exists() for name in copied)
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version
