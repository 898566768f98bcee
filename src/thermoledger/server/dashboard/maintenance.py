"""The jobs that were done, a page at a time, and the names that the dialogs need."""

from typing import Annotated

import msgspec
from fastapi import FastAPI, Query, Response

from thermoledger.ledger.records.maintenance import JOBS_LISTED, done_jobs, with_gains
from thermoledger.server.context import Context
from thermoledger.server.dashboard.paging import Page, paged
from thermoledger.server.names import labels_of
from thermoledger.server.responses import json_response

MAX_NAMES = 256


def install(app: FastAPI, context: Context) -> None:
    @app.get("/api/ui/jobs", include_in_schema=False)
    def jobs(page: Page = 0, job: str | None = None) -> Response:
        """Newest first. With `job`, the page that has the record of that id."""
        done = done_jobs(context.ledger)[::-1]
        if job:
            page = next((n // JOBS_LISTED for n, each in enumerate(done) if each.id == job), page)
        shown, paging = paged(done, page, JOBS_LISTED)
        rows = [
            msgspec.structs.asdict(gained)
            | {"whole_host": own.whole_host, "names": labels_of(context, own.device_ids)}
            for own, gained in zip(shown, with_gains(context.ledger, shown[::-1]), strict=True)
        ]
        return json_response({"jobs": rows, **paging})

    @app.get("/api/ui/names", include_in_schema=False)
    def names(
        ids: Annotated[list[str] | None, Query(alias="id", max_length=MAX_NAMES)] = None,
    ) -> Response:
        return json_response(labels_of(context, ids or ()))
