"""Routes and metrics for diagnosis and maintenance."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import Annotated

from fastapi import FastAPI, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from thermoledger.diagnosis.kinds import FINDING_KINDS
from thermoledger.diagnosis.upkeep.maintenance import Job
from thermoledger.ledger.diagnosis.history import Past, past_of
from thermoledger.ledger.records import maintenance
from thermoledger.server.context import Context
from thermoledger.server.metric_text import device_labels, family, gauge, label_text
from thermoledger.server.names import DeviceName, named_figures
from thermoledger.server.responses import (
    decoded,
    documented_answer,
    documented_body,
    json_response,
)
from thermoledger.server.state.diagnosis_jobs import CHECK_PERIOD_S, DIGEST_PERIOD_S, Diagnoser

# A metric's name, the part and field of a diagnosis behind it, and its help.
_GAUGES = (
    ("resistance_kelvin_per_watt", "model", "resistance_k_per_w", "Fitted thermal resistance"),
    ("effective_inlet_celsius", "model", "inlet_c", "Fitted temperature at no power"),
    ("model_error_celsius", "model", "rmse_c", "RMS error of the fitted model"),
    ("stored_heat_joules", "outlook", "stored_heat_j", "Heat held above the inlet, by the model"),
    ("forecast_celsius", "outlook", "forecast_c", "In a minute at the present power, by the model"),
    ("time_to_throttle_seconds", "outlook", "time_to_throttle_s", "At the present power, if ever"),
    ("peer_offset_celsius", "peers", "offset_k", "Above its peers' median, at matched power"),
    ("resistance_change_ratio", "drift", "resistance_change", "Change since the baseline"),
    ("fatigue_budget_used_ratio", "fatigue", "share_used", "Used since monitoring began"),
    ("throttle_lost_seconds", "throttling", "lost_s", "Work lost to heat since monitoring began"),
)


def install(app: FastAPI, context: Context) -> None:
    diagnoser, ledger = Diagnoser(context), context.ledger
    context.jobs.every(DIGEST_PERIOD_S, "observation", diagnoser.digest)
    context.jobs.every(CHECK_PERIOD_S, "diagnosis", diagnoser.diagnose_when_due)
    context.metrics.append(lambda: _metrics(context, diagnoser))

    @app.get("/api/v1/diagnosis", tags=["diagnosis"])
    def fleet() -> Response:
        """Gradients up racks and along loops, and how link errors go with thermal history."""
        found = diagnoser.latest
        return json_response({"gradients": found.gradients, "fabric": found.fabric})

    @app.get("/api/v1/diagnosis/device", tags=["diagnosis"], responses=documented_answer(Past))
    def device(name: DeviceName) -> Response:
        """A device's daily fits and link error rates, its maintenance, and its slot's history."""
        return json_response(past_of(ledger, named_figures(context, name, time.time()).device))

    @app.get("/api/v1/maintenance", tags=["diagnosis"])
    def calendar(limit: Annotated[int, Query(ge=1)] = maintenance.JOBS_LISTED) -> Response:
        """Each host's jobs, soonest first, and the last `limit` that were done, with gains."""
        jobs = maintenance.done_jobs(ledger)
        done = maintenance.with_gains(ledger, jobs[-limit:])
        return json_response({"due": diagnoser.latest.due, "done": done, "done_count": len(jobs)})

    @app.post(
        "/api/v1/maintenance",
        tags=["diagnosis"],
        openapi_extra=documented_body(maintenance.Request),
        responses=documented_answer(Job),
    )
    async def record(request: Request) -> Response:
        """Record a job that was done. Its findings are under verification until its gain shows."""
        wanted = decoded(await request.body(), maintenance.Request)
        job = await run_in_threadpool(maintenance.record_job, ledger, wanted, time.time())
        await run_in_threadpool(diagnoser.job_recorded)
        return json_response(maintenance.job_json(job))

    @app.post("/api/v1/maintenance/{job_id}/void", tags=["diagnosis"])
    def void(job_id: str) -> Response:
        """Take a record back, as if it had never been made."""
        job = maintenance.void_job(ledger, job_id, time.time())
        diagnoser.job_recorded()
        return json_response(maintenance.job_json(job))


def _metrics(context: Context, diagnoser: Diagnoser) -> Iterator[str]:
    latest = diagnoser.latest
    devices = [
        (device_labels(device.id, device.host), latest.devices[device.id])
        for device in context.fleet.devices()
        if device.id in latest.devices
    ]
    labels = [own for own, _ in devices]
    for name, part, field, purpose in _GAUGES:
        values = [getattr(getattr(found, part), field, None) for _, found in devices]
        yield family(name, purpose, [(labels, values)])
    findings = Counter(
        f"{own},{_finding_labels(finding.kind, finding.cause)}"
        for own, found in devices
        for finding in found.findings
    )
    counts = [float(count) for count in findings.values()]
    purpose = "Open findings; a healthy device has no sample"
    yield family("findings", purpose, [(list(findings), counts)])
    estimates = [(own, each) for own, found in devices for each in found.estimates]
    yield family(
        "estimated_temperature_celsius",
        "An estimate, not a reading: the low and high end of a range",
        [
            (
                [f'bound="{bound}",{own},part="{each.part}"' for own, each in estimates],
                [getattr(each, f"{bound}_c") for _, each in estimates],
            )
            for bound in ("low", "high")
        ],
    )
    yield gauge(
        "maintenance_due_timestamp_seconds",
        "When a host's job is due",
        ("host", "task"),  # Prometheus keeps `job` for itself
        [([due.host or "", due.job], due.due_s) for due in latest.due],
    )


def _finding_labels(kind: str, cause: str) -> str:
    return label_text(("kind", "cause", "severity"), (kind, cause, FINDING_KINDS[kind].severity))
