"""Keeping the marks on Kubernetes and Slurm nodes in step with the ledger."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from fastapi import FastAPI
from prometheus_client import Metric

from thermoledger.actuators.cluster.schedulers import Marking, configured_markings
from thermoledger.control.cluster.marks import Concern, Node, Plan
from thermoledger.ledger.records import cluster_log
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.events import Event
from thermoledger.server.context import Context
from thermoledger.server.routes.metrics import gauge

MAX_FAILURES_PER_ROUND = 5


class Keeper:
    """Of one kind of mark. A dry run goes through the same rounds, on marks that it imagines."""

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

    def keep(self) -> None:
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
        self._tell_held_back(plan)
        state = "would_mark" if self._dry_run else "marked"
        self.counts = {state: len(self._marks), "held_back": len(plan.held_back)}
        cluster_log.record(database, self._events)
        if self._failures:
            raise self._failures[0]

    def _carry_out(self, plan: Plan, nodes: dict[str, Node]) -> None:
        for name, why in plan.lift.items():
            self._attempt(partial(self._lift, name, why))
        # A mark that could not be lifted, or was perhaps half put, takes up a place under the cap.
        places = set(self._marks)
        for name, concern in plan.put.items():
            if name in places or len(places) < plan.limit:
                places.add(name)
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
        self._tell("lifted", f"lifted from {name}. {why}", name, self._concerns.pop(name, None))

    def _put(self, node: Node, concern: Concern) -> None:
        name, mark, now_s = node.name, self.marker.mark_for(concern), time.time()
        self._concerns[name] = concern
        if mark == node.mark and not self.marker.is_due(node, now_s):
            return
        if not (self._dry_run or self.marker.put(name, concern, now_s)):
            return
        self._marks[name] = mark
        if mark != node.mark:
            self._tell("put", f"put on {name} ({mark}). {concern.reason}", name, concern)

    def _tell_held_back(self, plan: Plan) -> None:
        for name in sorted(plan.held_back.keys() - self._held_back):
            concern = plan.held_back[name]
            what = f"withheld from {name}: the cap is {plan.limit} node(s). {concern.reason}"
            self._tell("withheld", what, name, concern)
        self._held_back = set(plan.held_back)

    def _tell(self, deed: str, what: str, name: str, concern: Concern | None) -> None:
        debt_minutes = concern.debt_minutes if concern else None
        self._events.append(
            Event(
                time.time(),
                cluster_log.KIND,
                f"{'dry_run_' if self._dry_run else ''}{self.marker.name}_{deed}",
                f"{'Dry run: ' if self._dry_run else ''}{self.marker.title} {what}",
                host=concern.host if concern else name,
                device_ids=concern.device_ids if concern else (),
                subject=name,
                numbers={} if debt_minutes is None else {"debt_minutes": debt_minutes},
            )
        )


def install(_: FastAPI, context: Context) -> None:
    keepers = []
    for marking in configured_markings(context.settings):
        keepers.append(Keeper(context, marking))
        period_s = marking.settings.interval_s
        context.jobs.every(period_s, marking.marker.name, keepers[-1].keep, first_after_s=period_s)

    def metrics() -> Iterator[Metric]:
        yield gauge(
            "cluster_nodes",
            "Nodes that are marked, would be but for the dry run, or are held back by the cap",
            ("mark", "state"),
            [([k.marker.name, state], n) for k in keepers for state, n in k.counts.items()],
        )

    if keepers:
        context.metrics.append(metrics)
