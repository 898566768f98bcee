"""Gives every GPU of the fleet benchmark a day of history that ends now.

One GPU of each pattern is really imported, and its stored rows are copied to the others. A ledger
from an earlier run gets only the hours since then.
"""

import math
import shutil
import tempfile
import time
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.fleet_exporters import STEADY_FIELDS
from benchmarks.fleet_load import (
    DAY_S,
    GPUS_PER_NODE,
    INTERVAL_S,
    PATTERNS,
    gpu,
    pattern_of,
    values_at,
)
from thermoledger.diagnosis.daily.observation import Observation
from thermoledger.ledger.head import checkpoint_file
from thermoledger.ledger.head.head import read_anchor
from thermoledger.ledger.ledger import Ledger, open_ledger
from thermoledger.ledger.recording.importing import import_series
from thermoledger.ledger.recording.slots import note_slot
from thermoledger.ledger.settings import LedgerSettings
from thermoledger.ledger.state_dir import LEDGER_FILE
from thermoledger.live.checkpoint import Checkpoint, Progress
from thermoledger.live.present import Latest
from thermoledger.live.window import Window
from thermoledger.model.devices import Device
from thermoledger.model.series import MIN_GAP_S, Series, Track
from thermoledger.sources.exporters.metrics import DCGM_PREFIX, rules_for
from thermoledger.store import devices, documents, journal, schema
from thermoledger.store.blocks import HOUR_S, block_start_s
from thermoledger.store.database import Connection
from thermoledger.store.devices import KnownDevice

_HISTORY_S = DAY_S + HOUR_S
_OBSERVATIONS = "observation"
_NODES_AT_A_TIME = 25
_SEEDED_FILE = "seeded.json"


class _Seeded(msgspec.Struct):
    first_s: float
    last_s: float


class _Pattern:
    """The stored rows of one really imported GPU that have changed since a time."""

    def __init__(self, ledger: Ledger, pattern: int, span: _Seeded, since_s: float) -> None:
        series = _series(pattern, span)
        import_series(ledger, [series], span.last_s)
        key = series.device.id
        with ledger.database.reading() as connection:
            self.known = devices.load(connection, key)
            self.observations = documents.find(connection, _OBSERVATIONS, Observation, key=key)
            self.rows = {
                table: connection.execute(
                    f"SELECT {', '.join(table.columns[1:])} FROM {table.name} "
                    f"WHERE device_id = ? AND start_s + {length} > ?",
                    (key, since_s),
                ).fetchall()
                for table, length in ((schema.readings, HOUR_S), (schema.summaries, "span_s"))
            }

    def copy_to(self, connection: Connection, device: Device) -> None:
        devices.save(connection, KnownDevice(device, self.known.first_s, self.known.last_s))
        note_slot(connection, device, self.known.first_s)
        for table, rows in self.rows.items():
            table.upsert(connection, [(device.id, *row) for row in rows])
        place = {"host": device.host, "index": device.index}
        own = [
            documents.Document(device.id, time_s, msgspec.structs.replace(body, **place))
            for _, time_s, body in self.observations
        ]
        documents.put(connection, _OBSERVATIONS, own)


def seed(state_dir: Path, store: str | None, nodes: int) -> None:
    """Afterwards the ledger holds this history and nothing that an earlier run's server left."""
    note, now_s = state_dir / _SEEDED_FILE, time.time()
    span = _Seeded(now_s - _HISTORY_S, now_s - _HISTORY_S)
    if note.exists() and not store:
        span = msgspec.json.decode(note.read_bytes(), type=_Seeded)
    with open_ledger(state_dir, LedgerSettings(store=store)) as ledger:
        _forget_earlier_runs(ledger, state_dir)
        # Seeding a large fleet takes long enough to leave a gap, which a second pass fills.
        for _ in range(2):
            since_s, span = span.last_s, _Seeded(span.first_s, time.time())
            _copy_patterns(ledger, nodes, span, block_start_s(since_s, HOUR_S))
            if time.time() - span.last_s < MIN_GAP_S / 3:
                break
    if not store:
        note.write_bytes(msgspec.json.encode(span))


def seed_checkpoints(ledger: Ledger, state_dirs: list[Path], nodes: int) -> None:
    """The checkpoint that a server would have after its first start, which takes minutes."""
    latest, window = Latest(), Window(ledger.settings.window_s, ledger.thresholds, time.time())
    places = [(node, index) for node in range(nodes) for index in range(GPUS_PER_NODE)]
    latest.rows_for([gpu(*place) for place in places])
    window.include(len(places))
    anchors = {}
    for row, place in enumerate(places):
        if (pattern := pattern_of(*place)) not in anchors:
            anchors[pattern] = read_anchor(ledger, gpu(*place).id, window.plan())
        known, anchor, lifetime = anchors[pattern]
        latest.catch_up(row, known.first_s, lifetime, window.at_ms)
        window.install(row, anchor, known.first_s)
    with ledger.database.reading() as connection:
        progress = Progress(journal.trimmed(connection), ledger.revised_since(0)[1])
    for state_dir in state_dirs:
        state_dir.mkdir(exist_ok=True)
        checkpoint_file.save(state_dir, Checkpoint(latest, window, progress, ledger.database.name))


def seed_observations(state_dir: Path, nodes: int) -> None:
    """Only the devices and their fitted days, for what reads nothing else."""
    span = _Seeded(time.time() - _HISTORY_S, time.time())
    with open_ledger(state_dir) as ledger:
        _copy_patterns(ledger, nodes, span, math.inf)


def _forget_earlier_runs(ledger: Ledger, state_dir: Path) -> None:
    with ledger.database.writing() as connection:
        for table in (schema.journal, schema.events):
            connection.execute(f"DELETE FROM {table.name}")
        connection.execute("DELETE FROM documents WHERE kind != ?", (_OBSERVATIONS,))
    if (state_dir / _SEEDED_FILE).exists():
        for path in state_dir.iterdir():
            if not path.name.startswith((LEDGER_FILE, _SEEDED_FILE)):
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def _copy_patterns(ledger: Ledger, nodes: int, span: _Seeded, since_s: float) -> None:
    with tempfile.TemporaryDirectory() as scratch, open_ledger(Path(scratch)) as originals:
        patterns = [_Pattern(originals, pattern, span, since_s) for pattern in range(PATTERNS)]
    for first in range(0, nodes, _NODES_AT_A_TIME):
        with ledger.database.writing() as connection:
            for node in range(first, min(first + _NODES_AT_A_TIME, nodes)):
                for index in range(GPUS_PER_NODE):
                    patterns[pattern_of(node, index)].copy_to(connection, gpu(node, index))


def _series(pattern: int, span: _Seeded) -> Series:
    steps = np.arange(int(span.first_s // INTERVAL_S), int(span.last_s // INTERVAL_S))
    time_s = steps * INTERVAL_S + np.random.default_rng(pattern).uniform(0, 0.02, len(steps))
    steady = [rule for field in STEADY_FIELDS.split() for rule in rules_for(DCGM_PREFIX + field)]
    columns = values_at(pattern, steps) | {rule.channel: np.zeros(len(steps)) for rule in steady}
    tracks = {name: Track(time_s, values, INTERVAL_S) for name, values in columns.items()}
    return Series(gpu(pattern, 0), tracks)
