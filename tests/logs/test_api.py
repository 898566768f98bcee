"""`thermoledger.api` as a notebook uses it."""

import gzip
import io
import json
from datetime import UTC, datetime, timedelta

import pandas as pd
import polars as pl
import pytest

from thermoledger import api
from thermoledger.cli.main import main

START = datetime(2026, 3, 4, 12, tzinfo=UTC)
TEXT = "timestamp,host,gpu,temp,power\n" + "".join(
    f"{START + timedelta(seconds=5 * row)},n1,{gpu},{70.1 + row % 9 + 4 * gpu:.1f},{300 + row}\n"
    for row in range(40)
    for gpu in range(2)
)


def pandas_frame():
    return pd.read_csv(io.StringIO(TEXT), parse_dates=["timestamp"])


def polars_frame():
    return pl.read_csv(io.StringIO(TEXT), try_parse_dates=True)


def parquet():
    polars_frame().write_parquet(content := io.BytesIO())
    return io.BytesIO(content.getvalue())


SOURCES = {
    "text file": lambda: io.StringIO(TEXT),
    "packed file": lambda: io.BytesIO(gzip.compress(TEXT.encode())),
    "parquet": parquet,
    "polars": polars_frame,
    "lazy float32": lambda: polars_frame().lazy().cast({"temp": pl.Float32}),
    "another zone": lambda: polars_frame().with_columns(
        when=pl.col("timestamp").dt.convert_time_zone("Asia/Tokyo")
    )[:, 1:],
    "pandas": pandas_frame,
    "unnamed index": lambda: pandas_frame().set_index("timestamp").rename_axis(None),
    "two-level index": lambda: pandas_frame().set_index(["timestamp", "gpu"]),
    "nullable types": lambda: pandas_frame().convert_dtypes().astype({"host": "category"}),
    "pivoted": lambda: pandas_frame().pivot(index=["timestamp", "host"], columns="gpu"),
    "its own readings": lambda: api.readings(io.StringIO(TEXT)),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_every_kind_of_source_gives_the_files_report(save, kind):
    assert api.report(SOURCES[kind]()) == api.report(save(TEXT))
    assert api.readings(SOURCES[kind]())["time"][0] == START


def test_missing_values_are_no_readings():
    seconds = pd.to_timedelta([0, 30, 60, 90], unit="s")
    frame = pd.DataFrame({"temp": pd.array([80, None, 70, 70], "Int64")}, seconds)
    table = api.readings(frame)
    assert table["time"].dt.total_seconds().to_list() == [0, 60, 90]
    assert api.report(table)["devices"][0]["debt_minutes"] == 1


def test_the_options_are_those_of_the_command(save, capsys, tmp_path, caplog):
    path = save(
        "a,b,oil_temp\n" + "".join(f"04/03/2026 13:00:{s:02},17{s % 9},1\n" for s in range(50))
    )
    flags = "--column a=time --column 2=die_f --date-order dmy --timezone Europe/Berlin --host n"
    assert main(["report", str(path), "--json", "--threshold", "78", *flags.split()]) == 0
    options = {
        "columns": {"a": "time", 2: "die_f"},
        "date_order": "dmy",
        "timezone": "Europe/Berlin",
        "host": "n",
    }
    result = api.report(path, threshold_c=78, html=tmp_path / "r.html", **options)
    assert result == json.loads(capsys.readouterr().out)
    assert "n/gpu0" in (tmp_path / "r.html").read_text()
    assert "'oil_temp' is not used" in caplog.text
    assert api.readings(path, **options)["time"][0] == START
    untimed = api.readings(pl.DataFrame({"temp": [50, 60]}), start=START, interval_s=2)
    assert untimed["time"].to_list() == [START, START + timedelta(seconds=2)]


def test_figures_and_the_ledgers_readings_as_tables(save, tmp_path):
    path = save(TEXT)
    table = api.figures(api.report(path))
    assert table.select("id", "die_peak_c").rows() == [("n1/gpu1", 82.1), ("n1/gpu0", 78.1)]
    assert main(["import", str(path), "--state-dir", str(tmp_path / "state")]) == 0
    since = START + timedelta(seconds=100)
    stored = api.readings(state_dir=tmp_path / "state", devices="n1/gpu1", since=since)
    assert stored.equals(api.readings(path, devices=["n1/gpu1"]).filter(pl.col("time") >= since))
    assert len(stored) == 20


def test_a_review_takes_its_period_and_price_as_the_command_does(save, capsys):
    path, since, until = save(TEXT), START + timedelta(seconds=100), START + timedelta(seconds=200)
    flags = "--since", str(since), "--until", str(until), "--price", "2.5"
    assert main(["report", str(path), "--json", *flags]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert api.report(pandas_frame(), since=since, until=until, price=2.5) == printed
    assert api.report(path, since=since, until=until) != printed


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (42, {}, "not a path"),
        (pl.DataFrame({"loss": [1.0]}), {}, "no temperature column among 'loss'"),
        (pl.DataFrame({"time": [1], "temp": [[50, 60]]}), {}, "'temp' holds List"),
        (pl.DataFrame(schema={"time": pl.Int64, "temp": pl.Int64}), {}, "no rows"),
        ("log.csv", {"timezone": "Mars"}, "not a time zone"),
        ("log.csv", {"interval_s": 0}, "above 0"),
        ("log.csv", {"since": "1d", "until": "2d"}, "before --until"),
    ],
)
def test_refusals(source, options, cause):
    with pytest.raises(api.ThermoledgerError, match=cause):
        api.report(source, **options)
