"""Keeping the marks on one gateway's workers in step with the ledger."""

import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from msgspec import structs

from thermoledger.actuators.gateways.base import Client, Untouched
from thermoledger.actuators.gateways.registry import open_gateway, settings_to_undo
from thermoledger.control.cluster.gateway_settings import GatewaySettings, SmgSettings
from thermoledger.control.cluster.marks import NO_CAUSE, Concern, mark_event
from thermoledger.control.cluster.workers import (
    Action,
    Hold,
    Plan,
    Planner,
    Step,
    Worker,
    action_words,
    is_stranded,
    next_step,
)
from thermoledger.ledger.records import cluster_log
from thermoledger.ledger.records.gateway_holds import load_holds, remove_hold, store_hold
from thermoledger.model.backend_heat import BackendHeat
from thermoledger.model.errors import ThermoledgerError
from thermoledger.server.actions.marking import MAX_FAILURES_PER_ROUND
from thermoledger.sources.remote import Remote
from thermoledger.sources.settings import SourcesSettings
from thermoledger.store.database import Database

STUCK_S = 30.0
_UNDO_POLL_S = 0.25
_NO_HEAT = BackendHeat(reason="")


class GatewayReconciler:
    """A dry run goes through the same rounds, and keeps its journal and marks in memory only."""

    def __init__(
        self,
        settings: GatewaySettings,
        logins: SourcesSettings,
        database: Database,
        may_act: Callable[[], bool] = lambda: True,
    ) -> None:
        client = Client(lambda url: Remote(url, logins).access(), logins.timeout_s)
        self.gateway = open_gateway(settings, client)
        self.holds: dict[str, Hold] = {}
        self.withheld: set[str] = set()
        self.unseen: set[str] = set()  # named workers that the gateway does not have
        self._failures: dict[str, str] = {}
        self._stranded_since_s: dict[str, float] = {}
        self._settings = settings
        self._database = database
        self._may_act = may_act
        self._planner = Planner(self.gateway.removes, settings.max_share, settings.hold_s)

    def reconcile(
        self,
        heats: Mapping[str, BackendHeat],
        excuses: Mapping[str, str],
        only: Collection[str] | None = None,
    ) -> None:
        """`heats` has each worker that the settings name. One in `excuses` loses its mark."""
        workers = self._survey(heats)
        steered = {url: heat for url, heat in heats.items() if url not in excuses}
        plan = self._planner.plan(list(workers.values()), steered, time.time())
        urls = workers.keys() | self.holds.keys()
        self._failures = {
            url: why
            for url, why in self._failures.items()
            if url in self.holds or url in plan.marks
        }
        self._stranded_since_s = {
            url: self._stranded_since_s.get(url, time.time())
            for url, hold in self.holds.items()
            if url not in heats and is_stranded(workers.get(url), hold)
        }
        failed = 0
        for url in sorted(urls if only is None else urls & set(only)):
            worker, heat = workers.get(url), heats.get(url, _NO_HEAT)
            mark, reason = plan.marks.get(url) or (None, _why_lift(url, plan, steered, excuses))
            stranded_s = time.time() - self._stranded_since_s.get(url, math.inf)
            step = next_step(worker, self.holds.get(url), mark, stranded_s, time.time())
            if step and self._may_act() and failed < MAX_FAILURES_PER_ROUND:
                try:
                    self._take(step, self._hold_for(url, worker, mark, reason, heat), reason)
                    self._failures.pop(url, None)
                except ThermoledgerError as error:  # one worker's failure holds up no other
                    self._failures[url], failed = str(error), failed + 1
        for url in sorted(plan.withheld.keys() - self.withheld):
            mark, why = plan.withheld[url]
            self._record("withheld", url, mark, f"{why}.", heats[url].device_ids)
        self.withheld = set(plan.withheld)

    def problems(self) -> dict[str, str]:
        """By worker. A failure stands until that worker's next step succeeds."""
        stuck = {
            url: f"the gateway has not {'taken it back' if h.state == 'lifting' else 'acted'}"
            for url, h in self.holds.items()
            if h.state != "held" and time.time() - h.since_s > STUCK_S
        }
        return stuck | self._failures | self.gateway.problems

    def _survey(self, urls: Collection[str]) -> dict[str, Worker]:
        settings = self._settings
        if settings.dry_run:
            found = self.gateway.survey(urls, {})
            marks = {url: hold.mark for url, hold in self.holds.items()}
            found = [replace(w, mark=marks.get(w.url), is_mark_assumed=False) for w in found]
        else:
            own = (h for h in load_holds(self._database) if scope_of(h) == scope_of(settings))
            self.holds = {hold.worker_url: hold for hold in own}
            found = self.gateway.survey(urls, self.holds)
        workers = {w.url: replace(w, is_held=w.url in self.holds) for w in found}
        self.unseen = set(urls) - workers.keys() - self.gateway.problems.keys()
        return workers

    def _hold_for(
        self, url: str, worker: Worker | None, mark: str | None, reason: str, heat: BackendHeat
    ) -> Hold:
        """The worker's entry in the journal, or a new one if its mark is to change."""
        if (hold := self.holds.get(url)) and (mark in (None, hold.mark) or hold.state == "lifting"):
            return hold
        assert worker is not None
        settings = self._settings
        return Hold(
            kind=settings.kind,
            gateway_url=settings.gateway_url,
            api_key_env=settings.api_key_env if isinstance(settings, SmgSettings) else None,
            worker_url=url,
            pool=worker.pool,
            registration=worker.registration,
            mark=mark or worker.mark or "",
            reason=reason,
            device_ids=heat.device_ids,
            since_s=time.time(),
            tried_s=time.time(),
        )

    def _take(self, step: Step, hold: Hold, reason: str) -> None:
        """The journal is written before the gateway is told."""
        url, dry_run, now_s = hold.worker_url, self._settings.dry_run, time.time()
        if step == "put":
            self._put(hold)
        elif step == "confirm":
            self._confirm(hold)
        elif step == "lift":
            if hold.state == "putting" and url in self.holds:
                reason = f"The gateway was never seen to make the change. {reason}"
            if hold.state != "lifting":
                hold = structs.replace(hold, state="lifting", since_s=now_s, reason=reason)
            self._store(structs.replace(hold, tried_s=now_s))
            if dry_run or self.gateway.lift(hold):
                self._close(hold, "lifted", hold.reason)
        elif step == "lifted":
            self._close(hold, "lifted", hold.reason)
        elif step == "overruled":
            self._planner.overrule(url, now_s)
            self._close(hold, "lifted", "Somebody else added it again, so it is left there.")
        else:
            self._close(hold, "abandoned", "It has been out of reach for an hour.")

    def _put(self, hold: Hold) -> None:
        is_first_try = hold.worker_url not in self.holds
        self._store(structs.replace(hold, tried_s=time.time()))
        try:
            is_in_place = self._settings.dry_run or self.gateway.put(hold)
        except Untouched:
            # Kept, it would claim a removal that somebody else makes later.
            if is_first_try:
                self._forget(hold)
            raise
        if is_in_place and hold.state == "putting":
            self._confirm(hold)

    def _confirm(self, hold: Hold) -> None:
        self._store(structs.replace(hold, state="held", since_s=time.time()))
        self._record("put", hold.worker_url, hold.mark, f"{hold.reason}.", hold.device_ids)

    def _store(self, hold: Hold) -> None:
        if not self._settings.dry_run:
            store_hold(self._database, hold)
        self.holds[hold.worker_url] = hold

    def _forget(self, hold: Hold) -> None:
        if not self._settings.dry_run:
            remove_hold(self._database, hold)
        del self.holds[hold.worker_url]

    def _close(self, hold: Hold, action: Action, why: str) -> None:
        self._forget(hold)
        self._record(action, hold.worker_url, hold.mark, why, hold.device_ids)

    def _record(self, action: Action, url: str, mark: str, why: str, ids: tuple[str, ...]) -> None:
        code = f"{self.gateway.name}_{action}"
        reason = f"{action_words(action, self.gateway.title, url, mark)}. {why}"
        concern = Concern(code, reason, None, None, ids)
        event = mark_event(code, reason, url, concern, self._settings.dry_run, time.time())
        cluster_log.record(self._database, [event])


def scope_of(owner: Hold | GatewaySettings) -> tuple[str, str]:
    """Which gateway it is."""
    return owner.kind, owner.gateway_url


def undo_holds(
    database: Database, logins: SourcesSettings, holds: Sequence[Hold], why: str, wait_s: float
) -> dict[str, str | None]:
    """Lift these marks, with no need of their settings.

    Returns the workers that still have theirs after `wait_s`, each with its problem, if any.
    """
    jobs = [
        (
            GatewayReconciler(settings_to_undo(first), logins, database),
            {hold.worker_url for hold in holds if scope_of(hold) == scope},
        )
        for scope, first in {scope_of(hold): hold for hold in holds}.items()
    ]
    deadline_s = time.monotonic() + wait_s
    while True:
        left: dict[str, str | None] = {}
        for reconciler, urls in jobs:
            try:
                reconciler.reconcile({}, dict.fromkeys(urls, why), only=urls)
                left |= {u: reconciler.problems().get(u) for u in urls & reconciler.holds.keys()}
            except ThermoledgerError as error:
                left |= dict.fromkeys(urls, str(error))
        if not left or time.monotonic() >= deadline_s:
            return left
        time.sleep(_UNDO_POLL_S)


def _why_lift(url: str, plan: Plan, steered: Collection[str], excuses: Mapping[str, str]) -> str:
    if url in plan.withheld:
        return "The floor leaves no room for it."
    if url in steered:
        return NO_CAUSE
    return excuses.get(url, "It is no longer among the gateway's workers in the settings.")
