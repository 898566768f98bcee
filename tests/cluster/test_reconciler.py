"""Rounds in which the scheduler fails, which the real ones cannot be made to do node by node."""

import threading
from types import SimpleNamespace

import pytest

from tests.cluster.rig import HOSTS, gpu
from thermoledger.actuators.cluster.schedulers import Marking
from thermoledger.control.cluster.marks import Node, Planner
from thermoledger.control.cluster.settings import MarkSettings
from thermoledger.ledger.ledger import open_ledger
from thermoledger.model.errors import ThermoledgerError
from thermoledger.server.actions.marking import MarkReconciler


class Scheduler:
    name = title = "test"

    def __init__(self):
        self.marks, self.failing = {}, set()
        self.after_put = lambda: None

    def survey(self):
        return [Node(name=name, mark=self.marks.get(name)) for name in HOSTS]

    def mark_for(self, concern):
        return concern.code

    def is_due(self, node, now_s):
        return False

    def put(self, name, concern, now_s):
        self.marks[name] = concern.code
        self.after_put()
        if name in self.failing:
            raise ThermoledgerError("the reply was lost")
        return True

    def lift(self, name):
        if name in self.failing:
            raise ThermoledgerError("refused")
        del self.marks[name]


@pytest.fixture
def rig(tmp_path):
    ledger, ready, debts = open_ledger(tmp_path), threading.Event(), dict.fromkeys(HOSTS, 0)
    ready.set()
    fleet = SimpleNamespace(
        is_leader=True,
        ready=ready,
        all_figures=lambda _: [gpu(name, debt) for name, debt in debts.items()],
    )
    jobs, scheduler = SimpleNamespace(stopping=threading.Event()), Scheduler()
    marking = Marking(scheduler, Planner(0.5, 0, (), 60), MarkSettings(dry_run=False))
    reconciler = MarkReconciler(SimpleNamespace(fleet=fleet, ledger=ledger, jobs=jobs), marking)
    yield SimpleNamespace(keep=reconciler.reconcile, scheduler=scheduler, fleet=fleet, debts=debts)
    ledger.database.close()


def test_a_mark_that_cannot_be_lifted_keeps_its_place_and_holds_up_no_other(rig):
    rig.scheduler.marks, rig.scheduler.failing = {"n1": "debt", "n2": "debt"}, {"n1"}
    rig.debts.update(n3=200, n4=100)
    with pytest.raises(ThermoledgerError, match="refused"):
        rig.keep()
    assert rig.scheduler.marks.keys() == {"n1", "n3"}
    rig.scheduler.failing = set()
    rig.keep()
    assert rig.scheduler.marks.keys() == {"n3", "n4"}


def test_a_mark_whose_reply_was_lost_counts_towards_the_cap(rig):
    rig.scheduler.marks, rig.scheduler.failing = {"n1": "debt"}, {"n1", "n3"}
    rig.debts.update(n3=200, n4=100)
    with pytest.raises(ThermoledgerError):
        rig.keep()
    assert rig.scheduler.marks.keys() == {"n1", "n3"}


def test_a_server_that_loses_the_lead_stops_within_the_round(rig):
    rig.debts.update(n1=200, n2=100)
    rig.scheduler.after_put = lambda: setattr(rig.fleet, "is_leader", False)
    rig.keep()
    rig.keep()
    assert rig.scheduler.marks.keys() == {"n1"}


def test_a_mark_that_an_operator_removed_is_not_put_back(rig):
    rig.debts.update(n1=200)
    rig.keep()
    del rig.scheduler.marks["n1"]
    rig.keep()
    assert rig.scheduler.marks == {}
