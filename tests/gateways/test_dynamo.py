"""An operator's own taints survive ours, on Dynamo's real runtime."""

import json

import httpx
import pytest

from tests.cluster.rig import Hosts, events, server_for
from tests.cluster.schedulers import running_kubernetes
from tests.gateways import real
from tests.gateways.test_removal import end_rest, rest, wait_for
from tests.support.processes import eventually

pytestmark = pytest.mark.gateways


def taint(url, *taints):
    route = f"{url}/engine/update/model_taints"
    httpx.post(route, json={"taints": taints}, trust_env=False).raise_for_status()


def taints_of(card):
    return set(card["card_json"]["runtime_config"].get("taints", ()))


def test_taints_that_cannot_be_read_are_replaced_only_with_those_in_the_settings(tmp_path):
    def seen():
        files = (tmp_path / "discovery").glob("v1/mdc/[!.]*")
        return set().union(*(taints_of(json.loads(file.read_text())) for file in files))

    with real.dynamo(tmp_path) as dynamo:
        red, settings = dynamo.workers["red"], dynamo.settings("dynamo")
        taint(red, "tier/gold")
        with server_for(tmp_path, Hosts(real.NAMES), settings) as server:
            rest(server)
            eventually(lambda: events(server) == [("dynamo_taint_withheld", red)])
            assert seen() == {"tier/gold"}
        settings += f'[gateways.dynamo.keep_taints]\n"{red}" = ["tier/gold"]'
        hosts = Hosts(real.NAMES)
        with server_for(tmp_path, hosts, settings) as server:
            eventually(lambda: seen() == {"tier/gold", "thermoledger/hot"})
            taint(red, "tier/gold")  # as after the worker's restart
            eventually(lambda: seen() == {"tier/gold", "thermoledger/hot"})
            hosts.die_c["red"][0] = 75
            end_rest(server)
            eventually(lambda: seen() == {"tier/gold", "thermoledger/warm"})
            dynamo.fields = {"nvext": {"routing_constraints": real.ROUTING}}
            eventually(lambda: dynamo.share("red") <= 0.1)
        assert seen() == {"tier/gold"}


def test_under_kubernetes_the_taints_are_read_from_the_worker(tmp_path):
    def seen(url):
        cards = httpx.get(f"{url}/metadata", trust_env=False).json()["model_cards"]
        return [taints_of(card) for card in cards.values()]

    with running_kubernetes(tmp_path) as cluster:
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        version = {"name": "v1alpha1", "served": True, "storage": True}
        spec = {
            "group": "nvidia.com",
            "scope": "Namespaced",
            "names": {"plural": "dynamoworkermetadatas", "kind": "DynamoWorkerMetadata"},
            "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
        }
        definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
        cluster.create(definitions, "dynamoworkermetadatas.nvidia.com", spec=spec)
        eventually(lambda: cluster.get("/apis/nvidia.com/v1alpha1").is_success)
        cluster.helm("version")  # which writes the kubeconfig
        env = {"KUBECONFIG": str(tmp_path / "kubeconfig"), "POD_NAMESPACE": "default"}
        with real.dynamo_workers(tmp_path, "kubernetes", env) as urls:
            red = urls["red"]
            errors = (httpx.HTTPError, ValueError)
            eventually(lambda: taint(red, "tier/gold") or seen(urls["blue"]), ignoring=errors)
            settings = real.Gateway(0, tmp_path, urls).settings("dynamo")
            with server_for(tmp_path, Hosts(real.NAMES), settings) as server:
                rest(server)
                wait_for(server, "dynamo_taint_put")
                assert seen(red) == [{"tier/gold", "thermoledger/hot"}]
                taint(red, "tier/lead", "thermoledger/hot")
                end_rest(server)
                wait_for(server, "dynamo_taint_lifted")
                assert seen(red) == [{"tier/lead"}]
                taint(red, "tier/lead", "thermoledger/warm")  # as left by a ledger that was lost
                eventually(lambda: seen(red) == [{"tier/lead"}])
