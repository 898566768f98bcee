from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from tests.support.logs import read, refusal
from thermoledger.logs.dates import parse_time
from thermoledger.model.errors import ThermoledgerError

MOMENT_S = datetime(2026, 4, 21, 20, 54, 20, tzinfo=UTC).timestamp()
BERLIN = ZoneInfo("Europe/Berlin")


def log_of(save, *stamps, name="timestamp"):
    return save(f"{name};temp\n" + "".join(f"{stamp};50\n" for stamp in stamps))


@pytest.mark.parametrize(
    ("stamp", "later_s"),
    [
        ("2026/04/21 20:54:20.434", 0.434),
        ("2026-04-21T20:54:20Z", 0),
        ("2026-04-21 20:54:20,5", 0.5),
        ("2026-04-21T22:54:20.25+02:00", 0.25),
        ("2026-04-21 15:24:20 -0530", 0),
        ("2026-04-21 20:54:20.1234560 UTC", 0.123456),
        ("2026-04-21 20:54", -20),
        ("20260421_205420", 0),
        ("20260421205420", 0),
        ("21.04.2026 20:54:20", 0),
        ("4/21/2026 8:54:20 PM", 0),
        ("21/04/26 20:54:20", 0),
        ("Tue Apr 21 20:54:20 2026", 0),
        ("Tue Apr 21 20:54:20 UTC 2026", 0),
        ("Tue 21 Apr 2026 08:54:20 PM UTC", 0),
        ("1776804860", 0),
        ("1776804860,5", 0.5),
        ("1776804860434", 0.434),
        ("1776804860434000", 0.434),
        ("1776804860434000000", 0.434),
    ],
)
def test_dates_and_epochs(save, stamp, later_s):
    log = read(log_of(save, stamp), timezone=UTC)
    assert log.times() == [pytest.approx(MOMENT_S + later_s, abs=1e-6, rel=0)]
    assert log.notes.dated


def test_hourly_times_saved_as_a_spreadsheets_days_are_not_taken_for_seconds(save):
    rows = "".join(f"{46266 + hour / 24:.6f},50\n" for hour in range(30))
    assert "spreadsheet's days" in refusal(save("time,temp\n" + rows))


def test_date_and_time_in_two_columns(save):
    assert read(save("Date,Time,temp\n2026-04-21,20:54:20,50\n"), timezone=UTC).times() == [
        MOMENT_S
    ]


@pytest.mark.parametrize(("name", "step_s"), [("t", 30), ("elapsed_ms", 0.03), ("minutes", 1800)])
def test_elapsed_time(save, name, step_s):
    path = log_of(save, 0, 30, name=name)
    assert read(path).times() == [0, step_s]
    assert not read(path).notes.dated
    assert read(path, start_s=MOMENT_S).times() == [MOMENT_S, MOMENT_S + step_s]


def test_time_of_day_runs_past_midnight(save):
    log = read(log_of(save, "23:59:58", "23:59:59", "00:00:01"), start_s=MOMENT_S)
    assert log.times() == [MOMENT_S, MOMENT_S + 1, MOMENT_S + 3]


def test_no_times_need_an_interval(save):
    path = save("gpu,temp\n0,50\n1,60\n0,N/A\n1,61\n0,52\n")
    assert "--interval" in refusal(path)
    assert read(path, interval_s=5).readings["gpu0", "die"] == [(0, 50), (10, 52)]


def test_an_ambiguous_date_needs_its_order(save):
    path = log_of(save, "04/05/2026 00:00:00")
    assert "--date-order" in refusal(path)
    for order, month, day in (("dmy", 5, 4), ("mdy", 4, 5)):
        expected_s = datetime(2026, month, day, tzinfo=UTC).timestamp()
        assert read(path, date_order=order, timezone=UTC).times() == [expected_s]


def test_a_later_date_settles_the_order(save):
    first, second = read(log_of(save, "04/12/2026 23:59:00", "04/13/2026 00:00:00")).times()
    assert second - first == 60


def test_the_hour_that_autumn_repeats_is_kept_twice(save):
    start_s = datetime(2026, 10, 24, 23, tzinfo=UTC).timestamp()
    times_s = [start_s + 30 * step for step in range(480)]
    stamps = [f"{datetime.fromtimestamp(time_s, BERLIN):%Y/%m/%d %H:%M:%S}" for time_s in times_s]
    path = log_of(save, *stamps)
    assert read(path, timezone=BERLIN).times() == times_s
    assert "--timezone" in read(path, timezone=UTC).notes.warnings[0]


def test_spreadsheet_days_are_not_taken_for_seconds(save):
    assert "spreadsheet" in refusal(log_of(save, "46133,87106", "46133,87112", "46133,87118"))


@pytest.mark.parametrize("stamp", ["804861", "04/21 20:54:21", "2026-02-30 10:00:00", "inf"])
@pytest.mark.parametrize("form", ["17768048{}", "2026/04/21 20:54:{}"])
def test_a_damaged_time_skips_its_row(save, form, stamp):
    log = read(log_of(save, form.format(10), form.format(11), stamp, form.format(13)))
    assert len(log.times()) == 3
    assert log.notes.skipped[0].endswith(f":4: '{stamp}' is not a time")


def test_parse_time():
    assert parse_time("2026-04-21T20:54:20Z") == parse_time("1776804860") == MOMENT_S
    assert parse_time("2026/04/21 22:54:20", BERLIN) == MOMENT_S
    for text in ("yesterday", "nan", "1e30", ""):
        with pytest.raises(ThermoledgerError, match="is not a time"):
            parse_time(text)


def test_commas_in_elapsed_time(save):
    for thousand in ("1,000", "1.000", "1 000", "1.000,0"):
        assert read(log_of(save, 980, 990, thousand)).times() == [980, 990, 1000]
    assert read(log_of(save, "0,990", "1,990", "2,990")).times() == [0.99, 1.99, 2.99]


@pytest.mark.parametrize("late_s", [0, 0.3])
def test_runs_appended_to_one_file_are_not_overlaid(save, late_s):
    first = "t,temp\n" + "".join(f"{t},{50 + t}\n" for t in range(20))
    second = "t,temp\n" + "".join(f"{t + late_s},70\n" for t in range(20))
    assert "several runs" in refusal(save(first + second))
    assert read(save(first + first)).values() == list(range(50, 70))


def test_two_numbers_are_said_to_be_hours_and_minutes(save):
    log = read(save("elapsed,temp\n00:00,50\n00:05,51\n"))
    assert log.times() == [0, 300]
    assert "'00:05' is read as hours and minutes" in log.notes.warnings[0]
