"""Gateways that refuse a call or are briefly busy, which real ones cannot be made to do."""

import json
import time

import pytest

from tests.support.exporter import serving
from thermoledger.control.cluster.gateway_settings import DynamoSettings, SmgSettings
from thermoledger.control.cluster.workers import GIVE_UP_S
from thermoledger.ledger.ledger import open_ledger
from thermoledger.ledger.records.gateway_holds import load_holds
from thermoledger.model.backend_heat import BackendHeat
from thermoledger.server.actions.gateway_reconciler import GatewayReconciler, undo_holds
from thermoledger.sources.settings import SourcesSettings

HOT = BackendHeat(reason="hot", share=0, device_ids=("a",))
COOL = BackendHeat(reason="cool", device_ids=("b",))


@pytest.fixture
def database(tmp_path):
    with open_ledger(tmp_path) as ledger:
        yield ledger.database


@pytest.fixture
def let_pass(monkeypatch):
    real, passed_s = time.time, []
    monkeypatch.setattr(time, "time", lambda: real() + sum(passed_s))
    return passed_s.append


def test_an_old_taint_is_lifted_after_a_failed_call_and_given_up_only_after_an_hour(
    database, let_pass
):
    taints, failures = {}, []

    def dynamo(request):
        if failures:
            return failures.pop(), "busy"
        if request.path.endswith("metadata"):
            return 404, "no"
        taints[request.path.split("/")[1]] = json.loads(request.body)["taints"]
        return {"status": "ok"}

    with serving(dynamo) as url:
        heats = {f"{url}/a": HOT, f"{url}/b": COOL}
        workers = dict.fromkeys(heats, ("gpu",))
        settings = DynamoSettings(workers=workers, keep_taints={}, dry_run=False)
        reconciler = GatewayReconciler(settings, SourcesSettings(), database)
        reconciler.reconcile(heats, {})
        assert taints == {"a": ["thermoledger/hot"]}
        let_pass(2 * GIVE_UP_S)
        failures.append(503)
        assert undo_holds(database, SourcesSettings(), load_holds(database), "Stop.", 30) == {}
        assert taints == {"a": []}

        reconciler.reconcile(heats, {})
        failures += [503] * 100
        for passed_s, left in ((2 * GIVE_UP_S, 1), (GIVE_UP_S - 60, 1), (120, 0)):
            let_pass(passed_s)
            reconciler.reconcile({}, {})
            assert len(load_holds(database)) == left


@pytest.mark.parametrize("status", ["ready", "draining"])
def test_a_removal_that_was_refused_or_is_anothers_is_not_undone(database, let_pass, status):
    listed, added = {"http://w1": status, "http://w2": "ready"}, []

    def smg(request):  # It has no DELETE, so that is answered with 501.
        if request.command == "POST":
            added.append(request.body)
        rows = [
            {"url": u, "id": u[-2:], "is_healthy": True, "status": s} for u, s in listed.items()
        ]
        return {"workers": rows}

    with serving(smg) as url:
        settings = SmgSettings(url=url, workers=dict.fromkeys(listed, ("gpu",)), dry_run=False)
        reconciler = GatewayReconciler(settings, SourcesSettings(), database)
        heats = {"http://w1": HOT, "http://w2": COOL}
        reconciler.reconcile(heats, {})
        assert ("501" in reconciler.problems().get("http://w1", "")) == (status == "ready")
        assert reconciler.withheld == (set() if status == "ready" else {"http://w1"})
        del listed["http://w1"]  # by its operator
        for heat in (HOT, COOL, COOL, COOL):
            let_pass(100)
            reconciler.reconcile(heats | {"http://w1": heat}, {})
            assert (load_holds(database), added) == ([], [])
