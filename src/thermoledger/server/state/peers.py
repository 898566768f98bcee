"""Working beside other servers on one PostgreSQL ledger.

Leases only decide who does the work. Nothing is counted twice even while two servers both believe
that a target is theirs, because folding takes each moment of a device's history once.
"""

import contextlib
import logging
import time
from collections.abc import AsyncIterator

from fastapi import FastAPI

from thermoledger.control.sharing import share_of
from thermoledger.model.events import Event
from thermoledger.server.context import Context
from thermoledger.store import events, leases
from thermoledger.store.database import StoreError
from thermoledger.store.leases import Lease

log = logging.getLogger(__name__)

LEASE_S = 12.0
_RENEWAL_PERIOD_S = 2.0
_EXCHANGE_PERIOD_S = 1.0
_ADOPTION_PERIOD_S = 5.0


def install(_: FastAPI, context: Context) -> None:
    jobs, alive = context.jobs, set[str]()
    if context.ledger.database.shared:
        membership = _Membership(context)
        membership.renew()
        alive = membership.alive
        jobs.every(_RENEWAL_PERIOD_S, "lease", membership.renew)
        jobs.every(_EXCHANGE_PERIOD_S, "exchange", context.recorder.hear)
        context.services.append(membership.held())

    def recover_readings() -> None:
        context.recorder.drain_spool(lambda _: not jobs.stopping.is_set())
        if context.fleet.is_leader:
            context.recorder.adopt_journals(alive.copy(), lambda _: not jobs.stopping.is_set())

    jobs.every(_ADOPTION_PERIOD_S, "recovery", recover_readings)


class _Membership:
    def __init__(self, context: Context) -> None:
        self.alive: set[str] = set()
        self._context = context
        self._database = context.ledger.database
        self._name = context.recorder.writer
        self._offers: dict[str, str] = {}
        self._share: set[str] = set()
        self._renewed_s = 0.0
        self._trusted_from_s = 0.0
        self._released = False

    def renew(self) -> None:
        started_s = time.monotonic()
        if self._released:
            return
        # After an outage every lease has lapsed, so the others get time to renew theirs.
        if not self._offers or started_s - self._renewed_s > LEASE_S / 2:
            self._trusted_from_s = started_s + 2 * _RENEWAL_PERIOD_S
        with self._database.writing() as connection:
            leases.renew(connection, self._name, self._context.sampler.shareable())
            found = leases.load_all(connection)
            live = [lease for lease in found if self._counts(lease, started_s)]
            offers = {lease.server: lease.offer for lease in live}
            share = self._share
            if offers != self._offers:
                share = share_of(self._name, {s: leases.targets(connection, s) for s in offers})
                lapsed = [each for each in found if each.server in self._offers.keys() - offers]
                events.add(connection, [_takeover(each, share - self._share) for each in lapsed])
        self._renewed_s = started_s
        # One that has just come, or come back, lets the last leader notice it and step down.
        leads = min(offers) == self._name and (
            len(offers) == 1 or started_s >= self._trusted_from_s
        )
        self._context.fleet.lead_until(started_s + LEASE_S if leads else 0.0)
        if offers != self._offers:
            log.info(
                "%d server(s) share the ledger; this one reads %d targets", len(live), len(share)
            )
            self._context.sampler.set_share(share)
            self._offers, self._share = offers, share
            self.alive.update(offers)
            self.alive.intersection_update(offers)

    def _counts(self, lease: Lease, now_s: float) -> bool:
        in_doubt = now_s < self._trusted_from_s and lease.server in self._offers
        return lease.silent_s < LEASE_S or in_doubt or lease.server == self._name

    @contextlib.asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """A server that stops in good order hands over at once."""
        try:
            yield
        finally:
            self._released = True
            with contextlib.suppress(StoreError), self._database.writing() as connection:
                leases.release(connection, self._name)


def _takeover(lapsed: Lease, gained: set[str]) -> Event:
    return Event(
        time.time() - lapsed.silent_s,
        "server",
        "takeover",
        f"Server {lapsed.server} was silent for {lapsed.silent_s:.0f} s, so another took over "
        f"{len(gained)} of its targets. Readings from that time may be missing.",
        subject=lapsed.server,
        duration_s=lapsed.silent_s,
        numbers={"targets": len(gained)},
    )
