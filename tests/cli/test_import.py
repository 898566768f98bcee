import time
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from thermoledger import api
from thermoledger.cli.main import main


def log_of(path, times_s, die_c=60, *, zone=UTC, gpus=(0,), uuid=None):
    """`die_c` is a number, or a function of the row."""
    lines = ["timestamp, index, temperature.gpu" + (", uuid" if uuid else "")]
    for row, time_s in enumerate(times_s):
        date = f"{datetime.fromtimestamp(time_s, zone):%Y/%m/%d %H:%M:%S}"
        value = die_c(row) if callable(die_c) else die_c
        lines += [f"{date}, {gpu}, {value}" + (f", {uuid}" if uuid else "") for gpu in gpus]
    path.write_text("\n".join([*lines, ""]))
    return path


@pytest.fixture
def run(tmp_path, capsys):
    """Runs a command on the test's ledger, and returns its status and all that it printed."""

    def run(*words):
        status = main([*map(str, words), "--state-dir", str(tmp_path / "state")])
        return status, "".join(capsys.readouterr())

    return run


def take_in(run, log, *words):
    return run("import", log, "--host", "node-1", "--timezone", "UTC", *words)


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "Asia/Kolkata", "Asia/Dubai"])
def test_a_log_from_a_zone_ahead_is_refused_with_the_zone_that_reads_it(run, tmp_path, zone):
    now_s = int(time.time())
    log = log_of(tmp_path / "log.csv", range(now_s - 600, now_s, 5), zone=ZoneInfo(zone))
    status, said = take_in(run, log)
    assert (status, f"--timezone {zone}" in said, "log.csv:2:" in said) == (1, True, True)
    assert take_in(run, log, "--timezone", zone)[0] == 0
    assert api.status(tmp_path / "state")["devices"][0]["last_seen_s"] == now_s - 5


def test_one_row_from_years_ahead_is_named_and_nothing_is_stored(run, tmp_path):
    now_s = int(time.time())
    log = log_of(tmp_path / "log.csv", range(now_s - 600, now_s, 5), gpus=range(8))
    lines = log.read_text().splitlines()
    lines[405] = f"{datetime.now(UTC).year + 10}{lines[405][4:]}"
    log.write_text("\n".join([*lines, ""]))
    status, said = take_in(run, log)
    assert (status, "log.csv:406:" in said, "--timezone" in said) == (1, True, False)
    assert not (tmp_path / "state" / "ledger.sqlite3").exists()
