"""Heat, cooling and a crash, through each real gateway and the real server."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster.rig import Hosts, events, server_for, wait_for_gpus
from tests.gateways import real
from tests.gateways.real import NAMES, ROUTING, STREAM_TOKENS
from tests.support.processes import eventually, free_port

HEAVY = pytest.mark.gateways
TOLD = {
    "vllm_router": ("cluster", "vllm_router_removal_put", "vllm_router_removal_lifted"),
    "smg": ("cluster", "smg_removal_put", "smg_removal_lifted"),
    "dynamo": ("cluster", "dynamo_taint_put", "dynamo_taint_lifted"),
    "litellm": ("traffic", "litellm_weight_lowered", "litellm_weight_restored"),
}


@contextlib.contextmanager
def gateway_of(kind, folder, ledger_port):
    if kind == "litellm":
        with real.litellm(folder, ledger_port) as gateway:
            yield gateway, ""
    elif kind == "dynamo":
        with real.dynamo(folder) as gateway:
            gateway.fields = {"nvext": {"routing_constraints": ROUTING}}
            yield gateway, gateway.settings(kind) + "[gateways.dynamo.keep_taints]\n"
    else:
        with real.rust_router(kind, folder) as gateway:
            yield gateway, gateway.settings(kind)


@contextlib.contextmanager
def steady_traffic(gateway):
    """Fails if any of its requests does."""
    served = []

    def send():
        while served[-1:] != [None]:
            served.insert(0, gateway.ask())
            time.sleep(0.02)

    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(send)
        try:
            yield
        finally:
            served.append(None)
        sending.result()
    print(f"{len(served) - 1} background requests, none lost")


def is_shared(gateway):
    return 0.2 < gateway.share("red") < 0.8


@pytest.mark.parametrize(
    "kind", ["vllm_router", *(pytest.param(k, marks=HEAVY) for k in ("smg", "dynamo", "litellm"))]
)
def test_heat_moves_traffic_cuts_no_stream_and_a_crash_loses_no_request(kind, tmp_path):
    hosts, port, (event_kind, moved, returned) = Hosts(NAMES), free_port(), TOLD[kind]

    def codes(server):
        return [code for code, _ in events(server, event_kind)]

    with gateway_of(kind, tmp_path, port) as (gateway, settings), steady_traffic(gateway):
        with server_for(tmp_path, hosts, settings, port=port) as server:
            wait_for_gpus(server, 4)
            eventually(lambda: is_shared(gateway))
            with contextlib.ExitStack() as streams:
                finish = gateway.stream_from("red", streams)
                hosts.die_c["red"][1] = 95
                eventually(lambda: moved in codes(server))
                eventually(lambda: gateway.share("red") <= 0.1)
                assert finish() == "red" * STREAM_TOKENS

            hosts.die_c["red"][1] = 40
            eventually(lambda: returned in codes(server))
            eventually(lambda: is_shared(gateway))

            hosts.die_c["red"][1] = 95
            eventually(lambda: codes(server)[-1] == moved and gateway.share("red") <= 0.1)
            server.process.kill()
            server.process.wait()
        if kind == "litellm":
            eventually(lambda: is_shared(gateway))
            return
        assert gateway.share("red") <= 0.1
        hosts.die_c["red"][1] = 50
        with server_for(tmp_path, hosts, settings) as server:
            eventually(lambda: codes(server)[-1] == returned)
            eventually(lambda: is_shared(gateway))
