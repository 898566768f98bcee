"""The results of `tune` and `accept` that the ledger keeps."""

from typing import Annotated
from xml.etree import ElementTree

import msgspec
from fastapi import FastAPI, Query, Response

from thermoledger.model.errors import UnknownRecordError
from thermoledger.model.text import printable
from thermoledger.pages.sheets.kept import kept_results, kept_sheet, remove_result
from thermoledger.pages.sheets.page import content
from thermoledger.server.context import Context
from thermoledger.server.dashboard.paging import Page, paged
from thermoledger.server.responses import json_response

PAGE_SIZE = 25


def install(app: FastAPI, context: Context) -> None:
    database = context.ledger.database

    @app.get("/api/ui/results", include_in_schema=False)
    def listing(
        page: Page = 0,
        device_id: Annotated[str | None, Query(alias="id")] = None,
    ) -> Response:
        found = [r for r in kept_results(database) if not device_id or device_id in r.device_ids]
        shown, paging = paged(found, page, PAGE_SIZE)
        rows = [
            msgspec.structs.asdict(each) | {"device_ids": (), "gpu_count": len(each.device_ids)}
            for each in shown
        ]
        return json_response({"results": rows} | paging)

    @app.get("/api/ui/result", include_in_schema=False)
    def result(result_id: Annotated[str, Query(alias="id", max_length=200)]) -> Response:
        """The sheet's own markup, as a tree, since the dashboard turns no text into markup."""
        try:
            _, time_s, sheet = kept_sheet(database, printable(result_id))
        except UnknownRecordError:
            return json_response({"tree": None})
        markup = printable(content(sheet, time_s).replace("\n", " "))
        return json_response({"title": sheet.title, "tree": _tree(ElementTree.fromstring(markup))})

    @app.post("/api/ui/results/{result_id}/remove", include_in_schema=False)
    def remove(result_id: str) -> Response:
        remove_result(database, printable(result_id))
        return json_response({})


def _tree(element: ElementTree.Element) -> list[object]:
    """[tag, attributes, children...], where a child is a text or another such list."""
    children = (part for child in element for part in (_tree(child), child.tail))
    return [element.tag, element.attrib, *filter(None, (element.text, *children))]
