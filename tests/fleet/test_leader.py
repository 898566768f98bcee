"""Two servers must not both act on a cluster."""

import time
from types import SimpleNamespace

from tests.support.postgres import running_postgres
from thermoledger.ledger.ledger import open_ledger
from thermoledger.ledger.settings import LedgerSettings
from thermoledger.server.state.peers import _Membership


def test_a_newcomer_leads_only_after_the_last_leader_has_stepped_down(tmp_path, monkeypatch):
    real, passed_s, leads_until_s = time.monotonic, [], {}
    monkeypatch.setattr(time, "monotonic", lambda: real() + sum(passed_s))

    def member(name):
        context = SimpleNamespace(
            ledger=ledger,
            recorder=SimpleNamespace(writer=name),
            sampler=SimpleNamespace(shareable=set, set_share=lambda _: None),
            fleet=SimpleNamespace(lead_until=lambda s: leads_until_s.update({name: s})),
        )
        return _Membership(context)

    def leaders_after(server):
        server.renew()
        return [name for name, until_s in leads_until_s.items() if until_s > time.monotonic()]

    with running_postgres() as postgres:
        settings = LedgerSettings(store=postgres.new_database())
        with open_ledger(tmp_path, settings) as ledger:
            first, newcomer = member("b"), member("a")
            assert leaders_after(first) == leaders_after(newcomer) == ["b"]
            assert leaders_after(first) == []
            passed_s.append(4)
            assert leaders_after(newcomer) == leaders_after(first) == ["a"]
