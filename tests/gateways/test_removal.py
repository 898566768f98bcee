"""What the real server does, and leaves alone, in the real vllm-router and SMG."""

import contextlib
import json
import os
import re

import pytest

from tests.cluster.rig import Hosts, events, section, server_for, wait_for_gpus
from tests.cluster.schedulers import endpoint, running_kubernetes
from tests.gateways.real import NAMES, rust_router
from tests.support.exporter import dcgm_text, serving
from tests.support.postgres import running_postgres
from tests.support.processes import eventually
from tests.support.server import serving_ledger
from thermoledger.cli.main import main


def rest(server, device="red/gpu0"):
    eventually(lambda: server.get("/api/v1/placement").json()["ranking"])
    body = {"device": device, "force": True}
    eventually(lambda: server.post("/api/v1/cooldowns", json=body).is_success)


def end_rest(server, device="red/gpu0"):
    server.post("/api/v1/cooldowns/end", json={"device": device}).raise_for_status()


def wait_for(server, code, count=1):
    eventually(lambda: [c for c, _ in events(server)].count(code) == count)


def test_a_dry_run_changes_nothing_but_pays_what_an_armed_server_left(tmp_path):
    with rust_router("vllm_router", tmp_path, "--intra-node-data-parallel-size", 2) as router:
        before, red = router.listed(), router.workers["red"]
        with server_for(tmp_path, Hosts(NAMES), router.settings("vllm_router")) as server:
            rest(server)
            wait_for(server, "vllm_router_removal_put")
            assert sorted(before.keys() - router.listed().keys()) == [f"{red}@0", f"{red}@1"]
            server.process.kill()
        settings = router.settings("vllm_router").replace("dry_run = false\n", "")
        with server_for(tmp_path, Hosts(NAMES), settings) as server:
            wait_for(server, "vllm_router_removal_lifted")
            wait_for(server, "dry_run_vllm_router_removal_put")
            assert router.listed() == before
            eventually(lambda: 'state="would_mark"} 1' in server.get("/metrics").text)


def test_an_operator_has_the_last_word_and_a_clean_stop_undoes_all(tmp_path, capsys):
    flags = [f"--config={tmp_path}/settings.toml", f"--state-dir={tmp_path}/state"]
    put, lifted, withheld = (f"vllm_router_removal_{s}" for s in ("put", "lifted", "withheld"))
    with rust_router("vllm_router", tmp_path) as router:
        red, blue = router.workers.values()
        with server_for(tmp_path, Hosts(NAMES), router.settings("vllm_router")) as server:
            router.post("/remove_worker", params={"url": blue}).raise_for_status()
            rest(server)
            wait_for(server, withheld)
            assert list(router.listed()) == [red]
            router.post("/add_worker", params={"url": blue}).raise_for_status()
            wait_for(server, put)

            assert main(["cluster", "--json", *flags]) == 0
            assert [mark["node"] for mark in json.loads(capsys.readouterr().out)["marks"]] == [red]
            for count, names in enumerate(([red], []), start=2):
                assert main(["cluster", "undo", *names, *flags]) == 0
                assert red in router.listed()
                assert main(["cluster", "resume", *flags]) == 0
                wait_for(server, put, count)

            router.post("/add_worker", params={"url": red}).raise_for_status()
            eventually(lambda: events(server)[-1] == (lifted, red))
            rest(server, "blue/gpu0")
            eventually(lambda: events(server)[-1] == (put, blue))
            assert list(router.listed()) == [red]
        assert router.listed().keys() == {red, blue}


def test_undo_needs_no_server(tmp_path, capsys):
    flags = [f"--config={tmp_path}/settings.toml", f"--state-dir={tmp_path}/state"]
    with rust_router("vllm_router", tmp_path) as router:
        with server_for(tmp_path, Hosts(NAMES), router.settings("vllm_router")) as server:
            rest(server)
            wait_for(server, "vllm_router_removal_put")
            server.process.kill()
        assert main(["cluster", "undo", *flags]) == 0
        assert f"{router.workers['red']} is back in vllm-router." in capsys.readouterr().out
        assert len(router.listed()) == 2


@pytest.mark.gateways
def test_smg_gets_a_worker_back_as_it_was_registered(tmp_path):
    def registered():
        return {k: v for k, v in smg.listed().get(red, {}).items() if k not in ("id", "job_status")}

    with rust_router("smg", tmp_path, "--api-key", "s3cret", key="s3cret") as smg:
        red = smg.workers["red"]
        smg.delete(f"/workers/{smg.listed()[red]['id']}").raise_for_status()
        eventually(lambda: red not in smg.listed())
        own = {"priority": 7, "cost": 2.5, "labels": {"tier": "gold"}, "api_key": "s3cret"}
        smg.post("/workers", json={"url": red} | own).raise_for_status()
        eventually(lambda: registered().get("is_healthy"))
        before = registered()
        settings = smg.settings("smg", api_key_env="KEY")
        settings += section("[sources.endpoints]", url=smg.url, token_env="KEY")
        env = os.environ | {"KEY": "s3cret"}
        with server_for(tmp_path, Hosts(NAMES), settings, env=env) as server:
            rest(server)
            eventually(lambda: red not in smg.listed())
            end_rest(server)
            wait_for(server, "smg_removal_lifted")
            eventually(lambda: registered().get("is_healthy"))
        assert registered() == before and before["labels"]["tier"] == "gold"
        assert 0 < smg.share("red") < 1
    assert not any(b"s3cret" in p.read_bytes() for p in tmp_path.glob("state/*") if p.is_file())


@pytest.mark.gateways
def test_smg_loses_and_regains_every_rank_of_a_data_parallel_worker(tmp_path):
    with rust_router("smg", tmp_path, "--dp-aware") as smg:
        eventually(lambda: len(smg.listed()) == 4)
        ranks, blue = set(smg.listed()), smg.workers["blue"]
        with server_for(tmp_path, Hosts(NAMES), smg.settings("smg")) as server:
            rest(server)
            eventually(lambda: set(smg.listed()) == {f"{blue}@0", f"{blue}@1"})
        eventually(lambda: set(smg.listed()) == ranks)


@pytest.mark.gateways
def test_one_of_two_servers_acts_and_the_other_undoes_it_after_a_crash(tmp_path):
    with running_postgres() as postgres, rust_router("vllm_router", tmp_path) as router:
        by_pod = re.sub(r'\["(red|blue)"', r'["pod:default/\1"', router.settings("vllm_router"))
        (tmp_path / "both.toml").write_text(by_pod)
        flags = ("--config", tmp_path / "both.toml", "--store", postgres.new_database())
        hosts, red = Pods(NAMES), router.workers["red"]
        with serving(hosts.answer) as exporter, contextlib.ExitStack() as stack:
            flags += ("--source", f"scrape:{exporter}", "--interval", 0.3)
            servers = [stack.enter_context(serving_ledger(tmp_path / n, *flags)) for n in "ab"]

            def acting():
                return [s for s in servers if "gateway_workers{" in s.get("/metrics").text]

            def knows_pods(server):
                answer = server.get("/api/v1/placement/cost", params={"id": "pod:default/red"})
                return answer.json()["device_ids"]

            eventually(lambda: all(map(knows_pods, servers)) and len(acting()) == 1)
            hosts.die_c["red"][0] = 95
            eventually(lambda: events(servers[0]) == [("vllm_router_removal_put", red)])
            (leader,) = acting()
            leader.process.kill()
            hosts.die_c["red"][0] = 50
            eventually(lambda: red in router.listed())


class Pods(Hosts):
    def answer(self, _request):
        return "".join(
            dcgm_text([{}] * index + [{"GPU_TEMP": c[0]}], "n1", namespace="default", pod=pod)
            for index, (pod, c) in enumerate(self.die_c.items())
        )


@pytest.mark.gateways
def test_a_services_pods_on_one_node_are_told_apart_by_their_labels(tmp_path):
    hosts = Pods(NAMES)
    with running_kubernetes(tmp_path) as cluster, rust_router("vllm_router", tmp_path) as router:
        for pod, url in router.workers.items():
            port = int(url.rpartition(":")[2])
            cluster.publish("default", "engines", pod, port, [endpoint("n1", pod)])
        settings = section("kubernetes", mark_nodes=False, **cluster.access)
        settings += section("[gateways.vllm_router]", url=router.url, dry_run=False)
        settings += 'services = [{namespace = "default", name = "engines"}]'
        with server_for(tmp_path, hosts, settings) as server:
            wait_for_gpus(server, 2)
            hosts.die_c["blue"][0] = 95
            eventually(lambda: list(router.listed()) == [router.workers["red"]])
