import pytest

from tests.ledger.figures import lifetime, like_one_pass
from tests.support.postgres import running_pgbouncer
from tests.support.series import GPU, MIDNIGHT_S, wandering
from thermoledger.cli.main import main
from thermoledger.ledger.ledger import open_ledger
from thermoledger.ledger.recording.importing import import_series
from thermoledger.ledger.recording.recorder import Recorder
from thermoledger.ledger.settings import LedgerSettings
from thermoledger.model.devices import gpu_device
from thermoledger.model.events import Event
from thermoledger.model.readings import Reading
from thermoledger.store import events
from thermoledger.store.database import StoreError

DAY_S = 86400


def test_old_partitions_are_dropped_and_a_retired_device_keeps_its_last_days(postgres, tmp_path):
    settings = LedgerSettings(
        store=postgres.new_database(), keep_readings_days=3, keep_hours_days=5
    )
    retired = wandering(24, interval_s=600, device=gpu_device(uuid="GPU-retired"))
    whole = wandering(10 * 24, interval_s=600)
    with open_ledger(tmp_path, settings) as ledger:
        ledger.add(retired)
        for day_s in range(int(MIDNIGHT_S), int(whole.last_s), DAY_S):
            ledger.add(whole.between(day_s, day_s + DAY_S))
            ledger.expire(day_s + 7200)
        with ledger.database.reading() as connection:
            run = connection.execute
            tables = run("SELECT tablename FROM pg_tables WHERE tablename ~ '^readings_[0-9]'")
            days = sorted((int(name[9:]) - MIDNIGHT_S) / DAY_S for (name,) in tables)
            leftovers = {key for (key,) in run("SELECT device_id FROM readings_other")}
        assert (days, leftovers) == ([6, 7, 8, 9, 10, 11, 12], {"GPU-retired"})
        assert lifetime(ledger) == like_one_pass(whole)
        with ledger.history("GPU-retired") as history:
            assert len(history.readings(0, 4e9).tracks["die"]) == 144


def test_a_ledger_survives_migration_backup_and_restore(postgres, tmp_path, capsys):
    whole, event = wandering(250, interval_s=60), Event(MIDNIGHT_S, "guard", "warning", "Hot.")
    last = {name: track.values[-1].item() for name, track in whole.tracks.items()}
    with open_ledger(tmp_path / "old") as ledger:
        ledger.add(whole.between(0, whole.last_s))
        recorder = Recorder(ledger)
        recorder.record("test", [Reading(GPU, whole.last_s, last)], 60)
        recorder.flush()
        with ledger.database.writing() as connection:
            events.add(connection, [event])
    url, backup = postgres.new_database(), str(tmp_path / "backup")
    migrate = ["migrate", "--state-dir", str(tmp_path / "old"), "--store", url]
    assert main(migrate) == 0
    assert main(["backup", backup, "--store", url]) == 0
    assert main(["restore", backup, "--state-dir", str(tmp_path / "new")]) == 0
    for settings in (LedgerSettings(), LedgerSettings(store=url)):
        with open_ledger(tmp_path / "new", settings) as ledger:
            Recorder(ledger).adopt_journals(alive=[])
            assert lifetime(ledger) == like_one_pass(whole)
            with ledger.database.reading() as connection:
                assert events.find(connection) == [event]
    assert (main(migrate), main(["backup", backup, "--store", url])) == (1, 1)
    refusals = capsys.readouterr().err
    assert "already has 1 of these devices" in refusals
    assert "already exists" in refusals


@pytest.mark.parametrize(
    "form",
    [
        "postgres://test:a/b#c?d@127.0.0.1:{port}/{name}",
        "postgresql+psycopg2://t%65st@127.0.0.1:{port}/{name}?sslmode=disable",
        "postgresql:///{name}?host=127.0.0.1&port={port}&user=test",
    ],
)
def test_a_store_opens_by_any_spelling_of_its_url(postgres, form):
    name = postgres.new_database().rpartition("/")[2]
    assert main(["status", "--store", form.format(port=postgres.port, name=name)]) == 0


def test_one_failure_after_a_restart_of_the_database_replaces_every_idle_connection(
    postgres, tmp_path
):
    with open_ledger(tmp_path, LedgerSettings(store=postgres.new_database())) as ledger:
        with ledger.database.reading(), ledger.database.reading(), ledger.database.reading():
            pass
        postgres.stop()
        postgres.start()
        with pytest.raises(StoreError):
            ledger.devices()
        assert ledger.devices() == []


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://a:secret@{}/none?password=secret",
        "postgresql://a:secret@{}/none?no_such_option=1",
        "postgresql://a:secret@{}x/none",
        "mysql://a:secret@{}",
    ],
)
def test_a_store_that_cannot_be_used_is_refused_without_its_password(postgres, form, capsys):
    assert main(["status", "--store", form.format(f"127.0.0.1:{postgres.port}")]) == 1
    message = capsys.readouterr().err
    assert "postgresql://" in message
    assert "secret" not in message


def test_the_ledger_works_through_pgbouncer_in_transaction_mode(postgres, tmp_path, capsys):
    whole = wandering(30, interval_s=60)
    with running_pgbouncer(postgres) as port:
        url = postgres.new_database().replace(f":{postgres.port}/", f":{port}/")
        with open_ledger(tmp_path, LedgerSettings(store=url)) as ledger:
            import_series(ledger, [whole.between(0, whole.last_s)], whole.last_s)
            last = {name: track.values[-1].item() for name, track in whole.tracks.items()}
            recorder = Recorder(ledger)
            recorder.record("test", [Reading(GPU, whole.last_s, last)], 60)
            recorder.fold()
            assert (recorder.store_problem, lifetime(ledger)) == (None, like_one_pass(whole))
        for words in (["status"], ["status"], ["check"], ["backup", str(tmp_path / "backup")]):
            assert main([*words, "--store", url]) == 0
    assert "node-1/gpu0" in capsys.readouterr().out
