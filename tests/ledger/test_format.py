import json
import shutil
import sqlite3
import tarfile
from contextlib import closing

import pytest

from tests.ledger import released_state
from tests.ledger.figures import lifetime, like_one_pass
from tests.support.series import wandering
from thermoledger.cli.main import main
from thermoledger.ledger.ledger import open_ledger
from thermoledger.model.errors import ThermoledgerError
from thermoledger.store import schema


def leaves(value, path=()):
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, (*path, key))
    else:
        yield path, value


def is_date(value):
    return isinstance(value, int | float) and value > 1e9


@pytest.mark.parametrize("version", range(1, schema.current_format() + 1))
def test_every_released_format_gives_back_all_that_it_held(tmp_path, version):
    with tarfile.open(released_state.RELEASED / f"format-{version}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    held = dict(leaves(json.loads((tmp_path / released_state.CONTENTS).read_text())))
    found = dict(leaves(released_state.read(tmp_path)))
    # A relative tolerance would let a date be wrong by half an hour.
    dates = {path: value for path, value in held.items() if is_date(value)}
    assert len(dates) > 20
    assert {path: found.get(path) for path in dates} == dates
    assert {path: found.get(path) for path in held} == pytest.approx(held)


def test_a_ledger_of_format_1_is_restored_unchanged_and_is_migrated_when_opened(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    with tarfile.open(released_state.RELEASED / "format-1.tar.xz") as archive:
        archive.extractall(old, filter="data")
    shutil.copytree(old, new, ignore=shutil.ignore_patterns("ledger.sqlite3*"))
    before = (old / "ledger.sqlite3").read_bytes()
    assert main(["restore", str(old / "ledger.sqlite3"), "--state-dir", str(new)]) == 0
    assert (old / "ledger.sqlite3").read_bytes() == before
    assert released_state.read(new) == released_state.read(old)
    assert main(["check", "--state-dir", str(old)]) == 0
    with closing(sqlite3.connect(old / "ledger.sqlite3")) as database:
        assert database.execute("SELECT version FROM ledger_format").fetchall() == [(2,)]


def test_a_failed_migration_leaves_the_old_format_and_a_good_one_runs_once(
    open_test_ledger, monkeypatch
):
    def add_table(connection):
        connection.execute("CREATE TABLE added (n INTEGER)")

    def fail(connection):
        connection.execute("NOT SQL")

    with open_test_ledger() as ledger:
        ledger.add(wandering(1))
    released = schema.MIGRATIONS
    monkeypatch.setattr(schema, "MIGRATIONS", (*released, add_table, fail))
    with pytest.raises(ThermoledgerError):
        open_test_ledger()
    monkeypatch.setattr(schema, "MIGRATIONS", (*released, add_table))
    for _ in range(2):
        with open_test_ledger() as ledger:
            assert lifetime(ledger) == like_one_pass(wandering(1))


def test_a_newer_format_is_refused(open_test_ledger):
    with open_test_ledger().database.writing() as connection:
        connection.execute("UPDATE ledger_format SET version = 999")
    with pytest.raises(ThermoledgerError, match="format 999"):
        open_test_ledger()


def test_other_files_are_refused_untouched(tmp_path):
    path = tmp_path / "ledger.sqlite3"
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE recipes (name TEXT)")
    for content in (path.read_bytes(), b"no database at all" * 100):
        path.write_bytes(content)
        with pytest.raises(ThermoledgerError, match=r"ledger\.sqlite3"):
            open_ledger(tmp_path)
        assert path.read_bytes() == content
