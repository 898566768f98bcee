"""Which workers are marked, and the reconciler against a router that crashes it at any point."""

import contextlib
import json
import random
from urllib.parse import unquote

import pytest

from thermoledger.control.cluster.gateway_settings import SmgSettings
from thermoledger.control.cluster.marks import OVERRULED_S
from thermoledger.control.cluster.workers import GIVE_UP_S, SETTLE_S, Planner, Worker
from thermoledger.ledger.ledger import open_ledger
from thermoledger.ledger.records import cluster_log
from thermoledger.ledger.records.gateway_holds import load_holds
from thermoledger.model.backend_heat import BackendHeat
from thermoledger.model.errors import ThermoledgerError
from thermoledger.net.http import HttpError
from thermoledger.server.actions import gateway_reconciler
from thermoledger.server.actions.gateway_reconciler import GatewayReconciler
from thermoledger.sources.settings import SourcesSettings


def heat(**fields):
    return BackendHeat(reason="why", device_ids=("GPU-1",), **fields)


COOL, WARM, HOT, DRAINED = heat(), heat(weight=0.5), heat(weight=0.1, at_limit=True), heat(share=0)


def marks(heats, *, removes=True, planner=None, now_s=0, **fields):
    """`fields` are those of some workers, by name."""
    workers = [Worker(url=name, **fields.get(name, {})) for name in heats]
    plan = (planner or Planner(removes, 0.5, 60)).plan(workers, heats, now_s)
    return {name: mark for name, (mark, _) in plan.marks.items()}


def test_warmth_taints_but_only_a_need_of_rest_removes():
    heats = dict.fromkeys("wxyz", COOL) | {"a": WARM, "b": HOT, "c": heat(share=0.5)}
    heats["d"] = heat(share=0.8)
    assert marks(heats) == {"b": "removed", "c": "removed"}
    assert marks(heats, removes=False) == {"a": "warm", "b": "hot", "c": "hot", "d": "warm"}


def test_a_pool_that_is_all_at_its_limit_keeps_every_worker():
    assert marks(dict.fromkeys("abcd", HOT)) == {}


def test_the_floor_is_for_each_pool_and_workers_that_are_down_use_it_up():
    heats = {"a": DRAINED, "b": DRAINED, "c": DRAINED, "d": COOL}
    assert list(marks(heats)) == ["a", "b"]
    assert list(marks(heats, d={"is_healthy": False})) == ["a"]
    assert list(marks(heats, a={"pool": "its own"})) == ["b"]
    assert list(marks(heats, a={"obstacle": "no way back"})) == ["b", "c"]
    assert len(marks(dict.fromkeys("abc", DRAINED), planner=Planner(True, 1, 0))) == 2
    assert marks({"a": DRAINED, "b": COOL}, a={"mark": "removed"}, b={"is_healthy": False}) == {}


def test_a_worker_takes_anothers_place_only_once_that_one_is_back():
    assert marks({"a": COOL, "b": DRAINED}, a={"mark": "removed"}) == {}
    assert marks({"a": COOL, "b": DRAINED}, a={"is_held": True}) == {}
    assert marks({"a": COOL, "b": DRAINED}) == {"b": "removed"}


@pytest.mark.parametrize(("eased", "after"), [(COOL, {}), (WARM, {"a": "warm"})])
def test_a_mark_outlasts_its_cause(eased, after):
    planner, hot = Planner(False, 0.5, 60), {"mark": "hot"}
    for now_s, own in ((0, eased), (50, HOT), (51, eased), (110, eased)):
        assert marks({"a": own, "b": COOL}, planner=planner, now_s=now_s, a=hot) == {"a": "hot"}
    assert marks({"a": eased, "b": COOL}, planner=planner, now_s=111, a=hot) == after


def test_an_overruled_worker_stays_for_an_hour_or_until_its_cause_has_passed():
    planner, drained = Planner(True, 0.5, 0), {"a": DRAINED, "b": COOL}
    planner.overrule("a", 0)
    assert not marks(drained, planner=planner, now_s=OVERRULED_S - 1)
    assert marks(drained, planner=planner, now_s=OVERRULED_S)
    planner.overrule("a", 0)
    marks({"a": COOL, "b": COOL}, planner=planner, now_s=1)
    assert marks(drained, planner=planner, now_s=2)


class Crash(BaseException):
    pass


class SlowRouter:
    """SMG's routes, which act when `settle` is called, with a clock and a fault before each."""

    def __init__(self, urls):
        self.workers = {url: {"url": url, "priority": n} for n, url in enumerate(urls)}
        self.now_s, self.jobs, self.fault = 1e9, [], lambda: None

    def time(self):
        return self.now_s

    def get(self, _url, shape):
        self.fault()
        return shape([own | {"id": url, "is_healthy": True} for url, own in self.workers.items()])

    def call(self, url, method, body=None):
        self.fault()
        self.jobs.append((body["url"], body) if body else (unquote(url.rpartition("/")[2]), None))
        self.fault()

    def settle(self, seconds=2):
        for url, registration in self.jobs:
            self.workers.pop(url, None)
            self.workers |= {url: registration} if registration else {}
        self.now_s, self.jobs = self.now_s + seconds, []


URLS = [f"http://{name}" for name in "abcd"]


@pytest.fixture
def router(monkeypatch):
    router = SlowRouter(URLS)
    monkeypatch.setattr(gateway_reconciler, "Client", lambda *_: router)
    monkeypatch.setattr(gateway_reconciler, "time", router)
    return router


@pytest.fixture
def ledger(tmp_path):
    with open_ledger(tmp_path) as opened:
        yield opened


def reconciler_of(ledger, may_act=lambda: True):
    settings = SmgSettings(url="http://127.0.0.1:1", dry_run=False, hold_s=3)
    return GatewayReconciler(settings, SourcesSettings(), ledger.database, may_act)


@pytest.mark.parametrize("seed", range(6))
def test_no_crash_or_lost_answer_breaks_the_floor_or_loses_a_worker(seed, router, ledger):
    chance, before, removed = random.Random(seed), json.dumps(router.workers, sort_keys=True), 0

    def fault():
        if chance.random() < 0.1:
            raise chance.choice([Crash(), HttpError("timeout", "http://smg", "no answer")])

    router.fault, reconciler, heats = fault, reconciler_of(ledger), dict.fromkeys(URLS, COOL)
    for _ in range(150):
        heats[chance.choice(URLS)] = chance.choice([COOL, COOL, HOT, DRAINED])
        try:
            with contextlib.suppress(ThermoledgerError):
                reconciler.reconcile(heats, {})
        except Crash:
            reconciler = reconciler_of(ledger)
        router.now_s += 1
        if chance.random() < 0.6 or int(router.now_s) % 5 == 0:
            router.settle(0)
        removed += len(URLS) - len(router.workers)
        assert len(router.workers) >= 2
    router.fault = lambda: None
    for _ in range(5):
        reconciler.reconcile(dict.fromkeys(URLS, COOL), {})
        router.settle(SETTLE_S)
    assert removed and json.dumps(router.workers, sort_keys=True) == before
    assert load_holds(ledger.database) == []


def test_a_server_that_does_not_lead_does_nothing(router, ledger):
    heats = dict.fromkeys(URLS, COOL) | {URLS[0]: DRAINED}
    reconciler_of(ledger, lambda: False).reconcile(heats, {})
    assert router.jobs == load_holds(ledger.database) == []


def test_a_worker_that_never_comes_back_is_reported_and_given_up_only_once_unnamed(router, ledger):
    reconciler, cool = reconciler_of(ledger), dict.fromkeys(URLS, COOL)
    for heats in (cool | {URLS[0]: DRAINED}, cool, cool, cool, cool):
        reconciler.reconcile(heats, {})
        router.jobs = [job for job in router.jobs if job[1] is None]
        router.settle(GIVE_UP_S)
    assert reconciler.problems() == {URLS[0]: "the gateway has not taken it back"}
    for _ in range(2):
        reconciler.reconcile(dict.fromkeys(URLS[1:], COOL), {})
        router.jobs = []
        router.settle(GIVE_UP_S + 1)
    assert cluster_log.latest(ledger.database, 1)[0].code == "smg_removal_abandoned"
    assert reconciler.problems() == {} and load_holds(ledger.database) == []
