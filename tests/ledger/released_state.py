"""A state directory with one of everything that is stored, and what can be read back from it.

After a change of format, `python -m tests.ledger.released_state` adds the new one to released/.
"""

import json
import shutil
import tempfile
from pathlib import Path

import msgspec

from tests.support.series import GPU, MIDNIGHT_S, series_of, wandering
from thermoledger.control.cooldown.planner import Change, Cooldown
from thermoledger.control.figures_json import days_json, device_json
from thermoledger.guard.state import recorder as black_box_recorder
from thermoledger.guard.state.journal import Journal, Zone
from thermoledger.ledger.correction.forgetting import forget
from thermoledger.ledger.diagnosis.days import stored_observations
from thermoledger.ledger.ledger import open_ledger
from thermoledger.ledger.queries.status import device_days, device_status
from thermoledger.ledger.recording.importing import import_series
from thermoledger.ledger.recording.recorder import Recorder
from thermoledger.ledger.records.cooldowns import change_cooldowns, load_cooldowns
from thermoledger.ledger.records.maintenance import Request, done_jobs, record_job
from thermoledger.ledger.settings import LedgerSettings
from thermoledger.model.readings import Reading
from thermoledger.sources.files import black_box
from thermoledger.store import events, schema
from thermoledger.store.blocks import DAY_S

RELEASED = Path(__file__).with_name("released")
CONTENTS = "contents.json"
# The first has kept only its day's summary, the second its hours, and the last its readings.
DAYS = 0, 100, 120
END_S = MIDNIGHT_S + DAYS[-1] * DAY_S + 2 * 3600


def write(state_dir):
    live = [Reading(GPU, END_S + n, {"die": 80.0 + n, "power_w": 500.5}) for n in range(5)]
    with open_ledger(state_dir, LedgerSettings()) as ledger:
        pieces = [wandering(2, start_s=MIDNIGHT_S + day * DAY_S, seed=day) for day in DAYS]
        import_series(ledger, pieces, END_S)
        ledger.add(series_of([END_S - 20, END_S - 10], ecc_corrected=[1e17, 1e17 + 64]))
        forget(ledger, [GPU.id], END_S - 1800, END_S - 1500, END_S)
        record_job(ledger, Request("dust", note="front filters"), END_S)
        cooldown = Cooldown(
            device_id=GPU.id,
            started_s=END_S,
            ends_s=END_S + 300,
            share=0.5,
            ramp_s=60,
            code="by_operator",
            reason="Asked for.",
        )
        change_cooldowns(ledger.database, lambda _: Change([cooldown], []))
        recorder = Recorder(ledger)
        recorder.record("nvml", live, 1.0)
        recorder.flush()  # and no fold, as after a crash

    box = black_box_recorder.Recorder(state_dir, host="node-1", interval_s=1, limit_mb=1)
    for n, reading in enumerate(live):
        box.record(reading.time_s, n, "warning", [reading])
    box.close()
    journal = Journal(state_dir)
    with journal.edit() as record:
        record.zone = Zone("/run/thermoledger/heat", ("thermal_zone0",))
    journal.close()


def read(state_dir):
    with open_ledger(state_dir, create=False) as ledger:
        ledger.load_journal()
        with ledger.database.reading() as connection:
            logged = events.find(connection)
        found = {
            "status": device_json(device_status(ledger, GPU.id, END_S + 5)),
            "days": days_json(device_days(ledger, GPU.id, END_S + 5, DAYS[-1] + 1)),
            "observations": stored_observations(ledger, GPU.id),
            "jobs": done_jobs(ledger),
            "cooldowns": load_cooldowns(ledger.database),
            "events": logged,
        }
    found["black_box"] = [[r.time_s, r.values] for r in black_box.read_black_box(state_dir)]
    journal = Journal(state_dir)
    found["guard_zone"] = journal.record.zone
    journal.close()
    return json.loads(msgspec.json.encode(found))


if __name__ == "__main__":
    name = RELEASED / f"format-{schema.current_format()}"
    if name.with_suffix(".tar.xz").exists():
        raise SystemExit(f"{name.name} is already there, and must stay as it was released")
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch))
        Path(scratch, CONTENTS).write_text(json.dumps(read(Path(scratch))))
        shutil.make_archive(str(name), "xztar", scratch)
