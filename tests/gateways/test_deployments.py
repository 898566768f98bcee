"""LiteLLM's filter, without LiteLLM, against a ledger that gives what a test says."""

import contextlib
import json
import subprocess
import sys
import threading
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.gateways.real import litellm_env, program
from tests.support.components import ROOT
from tests.support.exporter import serving
from tests.support.processes import eventually
from thermoledger.gateways import ledger_feed
from thermoledger.gateways.deployments import DeploymentFilter
from thermoledger.model.errors import ThermoledgerError

COOL = {
    "reason": "why",
    "weight": 1,
    "share": 1,
    "at_limit": False,
    "device_ids": ["GPU-1"],
    "cost": 0,
}
DRAINED = COOL | {"share": 0}


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(ledger_feed, "POLL_S", 0.02)


class Ledger:
    def __init__(self, **heats):
        self.heats, self.events, self.asked = heats, [], []
        self.may_answer = threading.Event()
        self.may_answer.set()

    def answer(self, request):
        if request.command == "POST":
            self.events += json.loads(request.body)
            return {}
        (name,) = parse_qs(urlsplit(request.path).query)["id"]
        self.asked.append(request.headers["Authorization"])
        self.may_answer.wait(60)
        return self.heats[name]

    def wait_for_polls(self):
        count = len(self.asked) + 2 * len(self.heats)
        eventually(lambda: len(self.asked) > count)


@contextlib.contextmanager
def filtering(ledger, max_share=0.5, dry_run=False):
    with serving(ledger.answer) as url:
        backends = {f"http://{name}/v1/": name for name in ledger.heats}
        with contextlib.closing(DeploymentFilter(url, backends, max_share, dry_run)) as own:
            ledger.wait_for_polls()
            yield own
            ledger.may_answer.set()


def offered(own, names, **first):
    """Each letter is a deployment. `first` are fields of the first one."""
    deployments = [{"name": n, "litellm_params": {"api_base": f"http://u:p@{n}"}} for n in names]
    deployments[0]["model_info"] = first.pop("model_info", {})
    deployments[0]["litellm_params"] |= first
    return "".join(each["name"] for each in own.offered(deployments))


def test_a_warm_backend_is_offered_as_often_as_its_weight(monkeypatch):
    monkeypatch.setenv("THERMOLEDGER_READ_TOKEN", "read")
    ledger = Ledger(a=COOL | {"weight": 0.3}, b=COOL)
    with filtering(ledger) as own:
        assert 500 < sum(offered(own, "ab") == "ab" for _ in range(2000)) < 700
        ledger.heats["a"] = COOL | {"weight": 0.3, "at_limit": True}
        ledger.wait_for_polls()
        assert {offered(own, "ab") for _ in range(100)} == {"b"}
        ledger.heats["a"] = COOL
        ledger.wait_for_polls()
        assert offered(own, "ab") == "ab"
    told = [(event["code"], event["subject"]) for event in ledger.events]
    assert told == [("litellm_weight_lowered", "http://a"), ("litellm_weight_restored", "http://a")]
    assert set(ledger.asked) == {"Bearer read"}


def test_a_backend_is_recorded_once_whatever_pools_it_is_met_in():
    ledger = Ledger(a=DRAINED, b=COOL, c=COOL)
    with filtering(ledger) as own:
        assert [offered(own, pool) for pool in ("abc", "ab", "a")] == ["bc", "b", "a"]
        ledger.heats["a"] = COOL
        ledger.wait_for_polls()
        assert offered(own, "abc") == "abc"
    codes = [event["code"] for event in ledger.events]
    assert codes == ["litellm_weight_lowered", "litellm_weight_restored"]


@pytest.mark.parametrize(("max_share", "left"), [(0, "abcd"), (0.5, "cd"), (1, "d")])
def test_a_floor_stays_when_every_backend_is_drained(max_share, left):
    with filtering(Ledger(**dict.fromkeys("abcd", DRAINED)), max_share) as own:
        assert offered(own, "abcd") == left
        assert offered(own, "a") == "a"
        assert own.offered([]) == []


def test_only_a_like_deployment_stands_in_and_an_unnamed_one_is_kept():
    with filtering(Ledger(a=DRAINED, b=COOL)) as own:
        assert (offered(own, "ab", rpm=5), offered(own, "az")) == ("b", "z")
        assert offered(own, "ab", tags=["paid"]) == offered(own, "ab", order=1) == "ab"
        assert offered(own, "ab", model_info={"max_input_tokens": 128_000}) == "ab"
        assert offered(own, "ba", weight=0) == "ba"
        assert own.offered([{}, None]) == [{}, None]


def test_a_dry_run_only_tells():
    ledger = Ledger(a=DRAINED, b=COOL)
    with filtering(ledger, dry_run=True) as own:
        assert offered(own, "ab") == "ab"
    assert [event["code"] for event in ledger.events] == ["dry_run_litellm_weight_lowered"]


@pytest.mark.parametrize(
    "answer", ["hang", "<html>", "[]", (500, ""), COOL | {"weight": "nan"}, COOL | {"share": -1}]
)
def test_a_ledger_that_hangs_or_babbles_is_forgotten(answer, monkeypatch):
    monkeypatch.setattr(ledger_feed, "STALE_AFTER_S", 0.5)
    monkeypatch.setattr(ledger_feed, "TIMEOUT_S", 600)  # so waiting for it would fail the test
    ledger = Ledger(a=DRAINED, b=COOL)
    with filtering(ledger) as own:
        eventually(lambda: offered(own, "ab") == "b")
        if answer == "hang":
            ledger.may_answer.clear()
        else:
            ledger.heats["a"] = answer
        eventually(lambda: offered(own, "ab") == "ab", 30)
        ledger.heats["a"] = DRAINED
        ledger.may_answer.set()
        eventually(lambda: offered(own, "ab") == "b")


def test_mistakes_are_refused_at_once():
    url = "http://127.0.0.1:1"
    for words in [
        ("ledger", {}, 0.5),
        (url, {"a": []}, 0.5),
        (url, {"a": [0]}, 0.5),
        (url, {}, 50),
    ]:
        with pytest.raises((ValueError, ThermoledgerError)):
            DeploymentFilter(*words, dry_run=False)


def test_it_needs_only_the_standard_library():
    code = "import thermoledger.gateways.deployments"
    subprocess.run([sys.executable, "-S", "-c", code], cwd=ROOT / "src", check=True)


IN_LITELLM = """
import asyncio, sys, litellm
from thermoledger.gateways.litellm import HeatFilter

heat = HeatFilter(sys.argv[1], {f"http://127.0.0.1:1/{name}": [name] for name in "ab"})
litellm.callbacks = [heat]

async def served(a={}, b={}, **request):
    models = [
        {"model_name": "m", "model_info": own.get("info", {}), "litellm_params": {
            "model": "hosted_vllm/m", "api_base": f"http://127.0.0.1:1/{name}",
            "mock_response": name, "tags": own.get("tags")}}
        for name, own in (("a", a), ("b", b))
    ]
    router = litellm.Router(models, enable_tag_filtering=True, enable_pre_call_checks=True)
    messages = [{"role": "user", "content": "word " * 50}]
    replies = [await router.acompletion("m", messages, **request) for _ in range(30)]
    return {reply.choices[0].message.content for reply in replies}

async def main():
    while await served() != {"b"}:
        await asyncio.sleep(0.1)
    assert await served({"tags": ["x"]}, {"tags": ["y"]}, metadata={"tags": ["x"]}) == {"a"}
    assert await served(previous_response_id="1") == {"a", "b"}
    limits = [{"info": {"max_input_tokens": count}} for count in (1000, 5)]
    assert await served(*limits) == {"a"}

asyncio.run(main())
"""


@pytest.mark.gateways
def test_litellms_own_later_checks_are_left_a_deployment():
    with serving(Ledger(a=DRAINED, b=COOL).answer) as url:
        command = [program("litellm", "python"), "-c", IN_LITELLM, url]
        subprocess.run(command, env=litellm_env(), check=True, timeout=200)
