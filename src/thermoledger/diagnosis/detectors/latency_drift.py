"""The GPUs of a backend that has slowed down. `drift/latency.py` measures it, with hysteresis."""

from thermoledger.diagnosis.findings import Finding
from thermoledger.diagnosis.survey import Found, Survey


def detect(survey: Survey) -> Found:
    row_of = {subject.device.id: row for row, subject in survey.gpus.items()}
    for drift in survey.slowdowns:
        finding = Finding(
            kind="latency_drift",
            cause="time_per_token",
            reason=drift.reason,
            confidence="medium",
            next_step="Rule out a change of engine, driver or settings, then compare its "
            "clocks and throttling with a peer's.",
            evidence=drift.numbers,
        )
        yield from ((row_of[key], finding) for key in drift.device_ids if key in row_of)
