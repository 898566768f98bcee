"""The server's latest diagnosis, stored so that findings and their starts survive a restart."""

import logging
from dataclasses import dataclass

from thermoledger.diagnosis.fleet import FleetDiagnosis
from thermoledger.ledger.ledger import Ledger
from thermoledger.store import codec, documents
from thermoledger.store.database import StoreError
from thermoledger.store.documents import Document

log = logging.getLogger(__name__)

_KIND = "diagnosis"


@dataclass(frozen=True, slots=True)
class StoredDiagnosis:
    at_s: float
    fleet: FleetDiagnosis


def store_diagnosis(ledger: Ledger, fleet: FleetDiagnosis, at_s: float) -> None:
    packed = codec.pack(StoredDiagnosis(at_s, fleet))
    with ledger.database.writing() as connection:
        documents.put(
            connection, _KIND, [Document("fleet", 0.0, packed), Document("at_s", 0.0, at_s)]
        )


def diagnosis_time_s(ledger: Ledger) -> float | None:
    """When the stored diagnosis was made, without loading it."""
    with ledger.database.reading() as connection:
        return next((d.body for d in documents.find(connection, _KIND, float, key="at_s")), None)


def load_diagnosis(ledger: Ledger) -> StoredDiagnosis | None:
    """None if no server has stored one, or if it cannot be read: it can be worked out again."""
    with ledger.database.reading() as connection:
        found = documents.find(connection, _KIND, bytes, key="fleet")
    try:
        return codec.unpack(found[0].body, StoredDiagnosis) if found else None
    except StoreError as error:
        log.warning("ignoring the stored diagnosis, which cannot be read: %s", error.__cause__)
        return None
