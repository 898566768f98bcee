"""Keeping the marks on Kubernetes and Slurm nodes in step with the ledger."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from fastapi import FastAPI

from thermoledger.actuators.cluster.schedulers import Marking, configured_markings
from thermoledger.control.cluster.marks import Concern, Node, Plan, mark_event
from thermoledger.ledger.records import cluster_log
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.events import Event
from thermoledger.server.context import Context
from thermoledger.server.metric_text import gauge

MAX_FAILURES_PER_ROUND = 5


class MarkReconciler:
    """Keeps one kind of node mark in step with the ledger.

    A dry run goes through the same rounds, and keeps its marks in memory only.
    """

    def __init__(self, context: Context, marking: Marking) -> None:
        self.marker, self._planner, settings = marking
        self.counts: dict[str, int] = {}
        self._context = context
        self._dry_run = settings.dry_run
        self._marks: dict[str, str] = {}
        self._concerns: dict[str, Concern] = {}
        self._held_back: set[str] = set()
        self._events: list[Event] = []
        self._failures: list[ThermoledgerError] = []

    def reconcile(self) -> None:
        fleet, database = self._context.fleet, self._context.ledger.database
        if not (fleet.is_leader and fleet.ready.is_set()):
            self.counts = {}
            self._planner.expect(set())
            return
        nodes = self.marker.survey()
        if self._dry_run:
            nodes = [replace(n, mark=self._marks.get(n.name), expires_s=None) for n in nodes]
        self._marks = {node.name: node.mark for node in nodes if node.mark is not None}
        # `cluster undo` pauses before it lifts, so in this order its work is never misread.
        paused = cluster_log.paused(database)
        if cluster_log.EVERYWHERE in paused:
            paused = {node.name for node in nodes}
        gpus = [each for each in fleet.all_figures(time.time()) if each.device.kind == "gpu"]
        plan = self._planner.plan(nodes, gpus, paused, time.time())
        self._events, self._failures = [], []
        self._carry_out(plan, {node.name: node for node in nodes})
        self._planner.expect(self._marks.keys())
        self._record_held_back(plan)
        state = "would_mark" if self._dry_run else "marked"
        self.counts = {state: len(self._marks), "held_back": len(plan.held_back)}
        cluster_log.record(database, self._events)
        if self._failures:
            raise self._failures[0]

    def _carry_out(self, plan: Plan, nodes: dict[str, Node]) -> None:
        for name, why in plan.lift.items():
            self._attempt(partial(self._lift, name, why))
        for name, concern in plan.within_cap(self._marks).items():
            self._attempt(partial(self._put, nodes[name], concern))

    def _attempt(self, step: Callable[[], None]) -> None:
        """One node's failure does not hold up the others."""
        may_act = self._context.fleet.is_leader and not self._context.jobs.stopping.is_set()
        if may_act and len(self._failures) < MAX_FAILURES_PER_ROUND:
            try:
                step()
            except ThermoledgerError as error:
                self._failures.append(error)

    def _lift(self, name: str, why: str) -> None:
        if not self._dry_run:
            self.marker.lift(name)
        del self._marks[name]
        self._record("lifted", f"lifted from {name}. {why}", name, self._concerns.pop(name, None))

    def _put(self, node: Node, concern: Concern) -> None:
        name, mark, now_s = node.name, self.marker.mark_for(concern), time.time()
        self._concerns[name] = concern
        if mark == node.mark and not self.marker.is_due(node, now_s):
            return
        if not (self._dry_run or self.marker.put(name, concern, now_s)):
            return
        self._marks[name] = mark
        if mark != node.mark:
            self._record("put", f"put on {name} ({mark}). {concern.reason}", name, concern)

    def _record_held_back(self, plan: Plan) -> None:
        for name in sorted(plan.held_back.keys() - self._held_back):
            concern = plan.held_back[name]
            what = f"withheld from {name}: the cap is {plan.limit} node(s). {concern.reason}"
            self._record("withheld", what, name, concern)
        self._held_back = set(plan.held_back)

    def _record(self, action: str, what: str, name: str, concern: Concern | None) -> None:
        code, reason = f"{self.marker.name}_{action}", f"{self.marker.title} {what}"
        self._events.append(mark_event(code, reason, name, concern, self._dry_run, time.time()))


def install(_: FastAPI, context: Context) -> None:
    reconcilers = []
    for marking in configured_markings(context.settings):
        reconcilers.append(MarkReconciler(context, marking))
        period_s = marking.settings.interval_s
        context.jobs.every(
            period_s, marking.marker.name, reconcilers[-1].reconcile, first_after_s=period_s
        )

    def metrics() -> Iterator[str]:
        yield gauge(
            "cluster_nodes",
            "Nodes that are marked, would be but for the dry run, or are held back by the cap",
            ("mark", "state"),
            [([r.marker.name, key], n) for r in reconcilers for key, n in r.counts.items()],
        )

    if reconcilers:
        context.metrics.append(metrics)
