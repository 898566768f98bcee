"""The jobs that keep the ledger durable, fresh and bounded."""

import time

from fastapi import FastAPI

from thermoledger.server.context import Context

FLUSH_PERIOD_S = 2.0
FOLD_PERIOD_S = 300.0
# A large fleet is folded one device at a time, so that the load is even.
_FOLD_STEP_S = 0.06
_LONGEST_FOLD_S = 600.0
_FOLD_RETRY_S = 2.0
_REFRESH_PAUSE_S = 0.25
_EXPIRY_PERIOD_S = 6 * 3600.0


def install(_: FastAPI, context: Context) -> None:
    jobs, recorder = context.jobs, context.recorder
    fold_due_s = time.monotonic() + FOLD_PERIOD_S

    def pace(device_count: int) -> bool:
        step_s = min(_FOLD_STEP_S, _LONGEST_FOLD_S / device_count)
        return not jobs.stopping.wait(0.0 if recorder.store_problem else step_s)

    def fold_when_due() -> None:
        nonlocal fold_due_s
        if recorder.store_problem or time.monotonic() >= fold_due_s:
            fold_due_s = time.monotonic() + FOLD_PERIOD_S
            recorder.fold(pace)

    def expire() -> None:
        if context.fleet.is_leader:
            context.ledger.expire(time.time())

    jobs.every(FLUSH_PERIOD_S, "flush", recorder.flush, first_after_s=0.5)
    jobs.every(_FOLD_RETRY_S, "fold", fold_when_due)
    jobs.every(_REFRESH_PAUSE_S, "refresh", lambda: context.fleet.refresh(jobs.stopping.wait))
    jobs.every(_EXPIRY_PERIOD_S, "expiry", expire, first_after_s=60)
