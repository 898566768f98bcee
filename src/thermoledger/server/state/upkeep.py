"""The jobs that keep the ledger durable, fresh and bounded."""

import contextlib
import time

from fastapi import FastAPI

from thermoledger.server.context import Context
from thermoledger.server.state.fleet import Fleet

FLUSH_PERIOD_S = 2.0
FOLD_PERIOD_S = 300.0
# A large fleet is folded one device at a time, so that the load is even.
_FOLD_STEP_S = 0.06
_LONGEST_FOLD_S = 600.0
_FOLD_RETRY_S = 2.0
_HEAD_PERIOD_S = 0.5
_CHECKPOINT_PERIOD_S = 60.0
_EXPIRY_PERIOD_S = 6 * 3600.0


def install(_: FastAPI, context: Context) -> None:
    jobs, recorder, fleet = context.jobs, context.recorder, context.fleet
    fold_due_s = time.monotonic() + FOLD_PERIOD_S

    def is_behind() -> bool:
        return bool(recorder.store_problem) or recorder.is_full

    def pace(device_count: int) -> bool:
        step_s = min(_FOLD_STEP_S, _LONGEST_FOLD_S / device_count)
        return not jobs.stopping.wait(0.0 if is_behind() else step_s)

    def fold_when_due() -> None:
        nonlocal fold_due_s
        if is_behind() or time.monotonic() >= fold_due_s:
            fold_due_s = time.monotonic() + FOLD_PERIOD_S
            recorder.fold(pace, before_trim=lambda: save_if_possible(fleet))

    def expire() -> None:
        if fleet.is_leader:
            context.ledger.expire(time.time())

    jobs.every(FLUSH_PERIOD_S, "flush", recorder.flush, first_after_s=0.5)
    jobs.every(_FOLD_RETRY_S, "fold", fold_when_due)
    jobs.every(_HEAD_PERIOD_S, "window", lambda: fleet.keep_current(jobs.stopping))
    jobs.every(
        1.0, "sources", lambda: fleet.follow_sources(context.sampler.statuses(failing_only=True))
    )
    jobs.every(_CHECKPOINT_PERIOD_S, "checkpoint", fleet.save, first_after_s=_CHECKPOINT_PERIOD_S)
    jobs.every(_EXPIRY_PERIOD_S, "expiry", expire, first_after_s=60)


def save_if_possible(fleet: Fleet) -> None:
    """A checkpoint only speeds up a start, so a full disk must not hold up what follows it."""
    with contextlib.suppress(OSError):
        fleet.save()
