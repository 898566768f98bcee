"""Checks on what is recorded. One that fails is logged, and shows in `/healthz` and on the page."""

import time

from fastapi import FastAPI

from thermoledger.ledger.correction.doubts import future_readings
from thermoledger.ledger.correction.repairing import damage_met
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.words import first_few
from thermoledger.server.context import Context
from thermoledger.store.damage import ADVICE

_PERIOD_S = 2.0


def install(_: FastAPI, context: Context) -> None:
    ledger, recorder = context.ledger, context.recorder

    def check_clock() -> None:
        doubt = future_readings(ledger, time.time())
        recorder.note_clock(is_behind=doubt is not None)
        if doubt:
            raise ThermoledgerError(doubt)

    def check_sources() -> None:
        if found := recorder.disagreements():
            more = f" (and so for {len(found) - 1} more devices)" if found[1:] else ""
            raise ThermoledgerError(f"{found[0]}{more}")

    def check_records() -> None:
        if damaged := damage_met(ledger.database):
            named = first_few([str(record) for record in damaged], 1)
            raise ThermoledgerError(f"cannot read {named}. {ADVICE}")

    context.jobs.every(_PERIOD_S, "clock check", check_clock)
    context.jobs.every(_PERIOD_S, "source check", check_sources)
    context.jobs.every(_PERIOD_S, "record check", check_records)
