"""Storing which pod or Slurm job each GPU runs, as the exporters tell."""

import contextlib
import time
from collections.abc import AsyncIterator

from fastapi import FastAPI

from thermoledger.ledger.records.workloads import store_runs
from thermoledger.server.context import Context
from thermoledger.store.database import StoreError

_CHECK_PERIOD_S = 2.0
# A crash loses what was collected since: five minutes of it in a fleet of 10,000.
_PERIOD_S_PER_GPU = 0.03


def install(_: FastAPI, context: Context) -> None:
    sampler, due_s = context.sampler, 0.0

    def store() -> None:
        nonlocal due_s
        with sampler.runs_lock:
            runs = sampler.runs.take()
        due_s = time.monotonic() + len(runs) * _PERIOD_S_PER_GPU
        try:
            store_runs(context.ledger.database, runs)
        except StoreError:
            with sampler.runs_lock:
                for device_id, run in ((key, run) for key, own in runs.items() for run in own):
                    sampler.runs.add(device_id, run)
            raise

    def store_when_due() -> None:
        if time.monotonic() >= due_s:
            store()

    @contextlib.asynccontextmanager
    async def storing_at_the_end() -> AsyncIterator[None]:
        yield
        with contextlib.suppress(StoreError):
            store()

    context.jobs.every(_CHECK_PERIOD_S, "workloads", store_when_due)
    context.services.append(storing_at_the_end())
