"""The results of `tune` and `accept` that a ledger keeps for its dashboard."""

import hashlib
from collections.abc import Sequence

import msgspec

from thermoledger.model.devices import Device
from thermoledger.model.errors import UnknownRecordError
from thermoledger.pages.sheets.sheet import Sheet, Tone
from thermoledger.store import documents
from thermoledger.store.database import Connection, Database
from thermoledger.store.documents import Document

MAX_RESULTS = 2000
# A sheet's plots are large, so a list reads only the first of these.
_KIND, _SHEET_KIND = "result", "result_sheet"


class Result(msgspec.Struct, frozen=True):
    """Stored as JSON, as is its sheet, so fields may be added but not changed."""

    id: str
    time_s: float  # when it was worked out
    command: str
    answer: str
    tone: Tone
    source: str  # the load that ran, or the file that was read
    hosts: tuple[str, ...]
    device_ids: tuple[str, ...]


def keep_result(
    database: Database, command: str, sheet: Sheet, gpus: Sequence[Device], now_s: float
) -> None:
    """The same result again takes the place of the first."""
    body = msgspec.json.encode(sheet, enc_hook=float)  # its plots hold numpy's numbers
    key = hashlib.blake2b(body, digest_size=6).hexdigest()
    hosts = tuple(dict.fromkeys(gpu.host for gpu in gpus if gpu.host))
    ids, source = tuple(gpu.id for gpu in gpus), sheet.facts[0][1]
    result = Result(key, now_s, command, sheet.answer, sheet.tone, source, hosts, ids)
    with database.writing(_KIND) as connection:
        _remove(connection, key)
        documents.put(connection, _KIND, [Document(key, now_s, result)])
        documents.put(connection, _SHEET_KIND, [Document(key, now_s, msgspec.Raw(body))])
        for oldest in _newest_first(connection)[MAX_RESULTS:]:
            _remove(connection, oldest.id)


def kept_results(database: Database) -> list[Result]:
    with database.reading() as connection:
        return _newest_first(connection)


def kept_sheet(database: Database, result_id: str) -> Document[Sheet]:
    with database.reading() as connection:
        found = documents.find(connection, _SHEET_KIND, Sheet, key=result_id)
    if not found:
        raise UnknownRecordError("the ledger keeps no such result")
    return found[0]


def remove_result(database: Database, result_id: str) -> None:
    with database.writing(_KIND) as connection:
        _remove(connection, result_id)


def _newest_first(connection: Connection) -> list[Result]:
    found = [document.body for document in documents.find(connection, _KIND, Result)]
    return sorted(found, key=lambda result: -result.time_s)


def _remove(connection: Connection, key: str) -> None:
    for kind in (_KIND, _SHEET_KIND):
        documents.remove(connection, kind, key=key)
