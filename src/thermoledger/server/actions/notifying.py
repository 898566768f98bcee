"""Notices of silent hosts and of incidents, and the server's heartbeat."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from thermoledger.control.notices.fleet_notices import incident_notices, silence_notices
from thermoledger.live.columns import FleetColumns
from thermoledger.notices.heartbeat import Heartbeat
from thermoledger.notices.notifier import NoticeState, Notifier
from thermoledger.server.context import Context
from thermoledger.store import documents
from thermoledger.store.documents import Document

KIND = "notices"
LONGEST_PERIOD_S = 5.0
SILENT_INTERVALS = 3
FLUSH_S = 3.0


def install(_: FastAPI, context: Context) -> None:
    settings = context.serving
    if settings.notify:
        watch = _Watch(context)
        context.jobs.every(min(settings.interval_s, LONGEST_PERIOD_S), "notices", watch.look)
        context.services.append(watch.running())
    if settings.heartbeat:
        heartbeat = Heartbeat(settings.heartbeat, settings.heartbeat_s)

        def beat() -> None:
            if context.recorder.store_problem is None:
                heartbeat.beat(time.monotonic())

        context.jobs.every(min(settings.heartbeat_s, 1.0), "heartbeat", beat)


class _Watch:
    """Only the leader tells. What it has told is in the ledger, for the next leader."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._database = context.ledger.database
        settings = context.serving
        self._silent_after_s = max(settings.silent_after_s, SILENT_INTERVALS * settings.interval_s)
        self._notifier: Notifier | None = None
        self._leading_since_s = 0.0
        self._is_stopping = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            self._is_stopping = True
            if notifier := self._notifier:
                await asyncio.to_thread(notifier.close, FLUSH_S)

    def look(self) -> None:
        fleet, now_s = self._context.fleet, time.time()
        if self._is_stopping:
            return
        if not (fleet.is_leader and fleet.ready.is_set()):
            if self._notifier:
                self._notifier.close()
                self._notifier = None
            return
        if self._notifier is None:
            self._notifier = Notifier(self._context.serving.notify, self._load(), self._store)
            self._leading_since_s = time.monotonic()
        notifier, ages_s = self._notifier, _host_ages_s(fleet.columns(now_s))
        # At first a host may be silent only because no server was reading it.
        is_settled = time.monotonic() - self._leading_since_s >= self._silent_after_s
        with notifier.telling() as notices:
            heard = notifier.state.heard_hosts
            if is_settled:
                after_s = self._silent_after_s
                notices += silence_notices(notifier.alarms, heard, ages_s, after_s, now_s)
            else:
                heard |= {host for host, age_s in ages_s.items() if age_s < self._silent_after_s}
            incidents = self._context.incidents.current()
            if incidents is not None:
                notices += incident_notices(notifier.alarms, heard, incidents, now_s)

    def _load(self) -> NoticeState:
        with self._database.reading() as connection:
            found = documents.find(connection, KIND, NoticeState)
        return found[-1].body if found else NoticeState()

    def _store(self, state: NoticeState) -> None:
        with self._database.writing(KIND) as connection:
            documents.remove(connection, KIND)
            documents.put(connection, KIND, [Document(KIND, time.time(), state)])


def _host_ages_s(columns: FleetColumns) -> dict[str, float]:
    ages_s: dict[str, float] = {}
    for row, age_s in enumerate((columns.at_s - columns.last_seen_s).tolist()):
        host = columns.devices[row].host
        # An unknown age is NaN, which is below nothing.
        if host and row not in columns.forgotten and age_s < ages_s.get(host, float("inf")):
            ages_s[host] = age_s
    return ages_s
