"""Against real Prometheus and real VictoriaMetrics."""

import argparse
import csv
import json
import os
import time
from collections import defaultdict
from datetime import UTC, datetime
from urllib.parse import parse_qs

import numpy as np
import pytest

from tests.support import metrics_servers
from tests.support.components import real_data
from tests.support.exporter import dcgm_labels, dcgm_text, gpu_uuid, serving
from tests.support.processes import eventually, run_cli
from tests.support.server import serving_ledger
from thermoledger.cli.options import prometheus as prometheus_input
from thermoledger.model.errors import ThermoledgerError
from thermoledger.net import http
from thermoledger.sources.base import SourceError
from thermoledger.sources.exporters.identity import Identifier
from thermoledger.sources.prometheus import history
from thermoledger.sources.prometheus.assemble import assemble
from thermoledger.sources.prometheus.client import RawSeries
from thermoledger.sources.prometheus.history import DAY_S, read_history

SERVERS = ("prometheus", "victoria_metrics")
TEMPERATURE, POWER = "DCGM_FI_DEV_GPU_TEMP", "DCGM_FI_DEV_POWER_USAGE"
MIDNIGHT_S = 1_750_032_000
# Two days and a bit at 30 s, with a sample on each midnight and a lone one before the first.
TIMES_S = np.arange(MIDNIGHT_S - 30, MIDNIGHT_S + 2 * DAY_S + 3600, 30)
DIE_C = 60 + np.arange(len(TIMES_S)) % 25
SPAN = ("--since", str(TIMES_S[0]), "--until", str(TIMES_S[-1] + 1))


def samples(values, rows=slice(None)):
    return list(zip(TIMES_S[rows], np.broadcast_to(values, len(TIMES_S))[rows], strict=True))


def fleet_series():
    place = {"rack": "r7", "u": "12", "zone": "east", "loop": "a", "loop_order": "2"}
    early, late = slice(0, 1000), slice(1000, None)
    broken = np.where(np.arange(len(TIMES_S)) % 100 == 50, 9223372036854775794, DIE_C)
    nonsense = [(TIMES_S[0], "NaN"), (TIMES_S[1], "+Inf"), (TIMES_S[2], -5)]
    return [
        (POWER, dcgm_labels("b", 0), nonsense),
        # Its pod and its exporter's address change part of the way through.
        (TEMPERATURE, dcgm_labels("a", 0, pod="z", instance="z:1", **place), samples(DIE_C, early)),
        (TEMPERATURE, dcgm_labels("a", 0, pod="y", instance="y:1", **place), samples(DIE_C, late)),
        (TEMPERATURE, dcgm_labels("a", 1, GPU_I_ID="1"), samples(DIE_C)),
        (TEMPERATURE, dcgm_labels("a", 1, GPU_I_ID="2"), samples(DIE_C)),
        (TEMPERATURE, dcgm_labels("b", 0), samples(broken)),
        (POWER, dcgm_labels("a", 1, GPU_I_ID="1"), samples(300.5)),
        (POWER, dcgm_labels("a", 1, GPU_I_ID="2"), samples(300.5)),
        ("DCGM_FI_DEV_MEMORY_TEMP", dcgm_labels("b", 0), samples(0)),
        ("DCGM_FI_DEV_GPU_TEMP_LIMIT", dcgm_labels("b", 0), samples(99)),
        ("DCGM_FI_DEV_CLOCKS_EVENT_REASONS", dcgm_labels("b", 0), samples(0x21)),
        ("x_gpu_junction_temperature", 'gpu_id="0",serial_number="7.1",hostname="c"', samples(70)),
    ]


@pytest.fixture(scope="module", params=SERVERS)
def url(request, tmp_path_factory):
    start = getattr(metrics_servers, request.param)
    with start(tmp_path_factory.mktemp("server"), fleet_series()) as url:
        yield url


def joined(pieces):
    tracks = defaultdict(list)
    for piece in pieces:
        for channel, track in piece.tracks.items():
            tracks[piece.device.id, channel].append(track)
    assert {track.interval_s for parts in tracks.values() for track in parts} == {30}
    return {
        key: (np.concatenate([t.time_s for t in parts]), np.concatenate([t.values for t in parts]))
        for key, parts in tracks.items()
    }


def everything(url, settings, progress=None):
    return list(read_history(url, TIMES_S[0], TIMES_S[-1] + 1, settings, progress))


def figures(*words, **options):
    result = run_cli(*words, "--json", **options)
    assert result.returncode == 0, result.stderr
    return sorted(json.loads(result.stdout)["devices"], key=lambda d: (d["host"], d["index"]))


@pytest.mark.parametrize("server", SERVERS)
def test_the_real_h100_log_with_a_gap_gives_the_files_own_figures(server, tmp_path):
    header, *rows = real_data("nvidia-smi-csv/h100x8-training-33min.csv").read_text().splitlines()
    rows = rows[: 8 * 900] + rows[8 * 1100 :]  # 200 s, less than a range query would paper over
    log = tmp_path / "log.csv"
    log.write_text("\n".join([header, *rows]) + "\n")
    by_series = defaultdict(list)
    for stamp, index, die_c, _, power_w, *_ in csv.reader(rows, skipinitialspace=True):
        time_s = datetime.strptime(stamp, "%Y/%m/%d %H:%M:%S.%f").replace(tzinfo=UTC).timestamp()
        by_series[TEMPERATURE, dcgm_labels("n", int(index))].append((time_s, die_c))
        by_series[POWER, dcgm_labels("n", int(index))].append((time_s, power_w.split()[0]))
    series = [(*key, by_series[key]) for key in sorted(by_series)]
    expected = figures("report", log, "--threshold", 55, "--host", "n", "--timezone", "UTC")
    state = ("--state-dir", tmp_path / "state")
    with getattr(metrics_servers, server)(tmp_path, series) as url:
        words = (f"prometheus:{url}", "--since", "2026-04-20", "--until", "2026-04-23")
        reported = figures("report", *words, "--threshold", 55)
        assert run_cli("import", *words, *state).returncode == 0
    imported = figures("status", *state, "--at", "last", "--threshold", 55)

    assert max(device["debt_minutes"] for device in expected) > 5
    for found in (reported, imported):
        assert [device["id"] for device in found] == [gpu_uuid("n", index) for index in range(8)]
        for device, wanted in zip(found, expected, strict=True):
            assert device["gap_s"] == pytest.approx(202, abs=1)
            for key in ("covered_s", "gap_s", "energy_wh", "debt_minutes", "resolution_s"):
                assert device[key] == pytest.approx(wanted[key], rel=1e-6, abs=2e-3), key
            for key, value in wanted["sensors"]["die"].items():
                if isinstance(value, int | float):
                    assert device["sensors"]["die"][key] == pytest.approx(value, rel=1e-4), key


@pytest.mark.parametrize("page_samples", [1_000_000, 5000])
def test_each_valid_sample_comes_once_and_in_order(url, settings_of, monkeypatch, page_samples):
    monkeypatch.setattr(history, "PAGE_SAMPLES", page_samples)
    done = []
    pieces = everything(url, settings_of(), lambda done_s, total_s: done.append(done_s / total_s))
    tracks = joined(pieces)

    for gpu in (gpu_uuid("a", 0), gpu_uuid("a", 1)):
        np.testing.assert_array_equal(tracks[gpu, "die"], (TIMES_S, DIE_C))
    assert set(tracks[gpu_uuid("a", 1), "power_w"][1]) == {300.5}
    valid = np.arange(len(TIMES_S)) % 100 != 50
    np.testing.assert_array_equal(tracks[gpu_uuid("b", 0), "die"], (TIMES_S[valid], DIE_C[valid]))
    assert not {(gpu_uuid("b", 0), "memory"), (gpu_uuid("b", 0), "power_w")} & tracks.keys()
    assert set(tracks[gpu_uuid("b", 0), "thermal_throttle"][1]) == {1}
    assert set(tracks[gpu_uuid("b", 0), "power_throttle"][1]) == {0}
    assert len(tracks["AMD-7.1", "die"][0]) == len(TIMES_S)
    days = [piece.first_s // DAY_S for piece in pieces]
    assert days == sorted(days) == [piece.last_s // DAY_S for piece in pieces]
    assert done == sorted(done) and done[-1] == 1


def test_a_selector_narrows_it_and_labels_give_the_topology(url, settings_of):
    settings = settings_of("prometheus_selector = 'rack=\"r7\"'\nlabels.height = 'u'")
    (device,) = {piece.device for piece in everything(url, settings)}
    place = {"rack": "r7", "height": "12", "zone": "east", "loop": "a", "loop_order": "2"}
    assert (device.host, device.index, dict(device.labels)) == ("a", 0, place)


def test_history_of_an_exporter_that_was_scraped_faster_than_it_renews_is_coarse(tmp_path):
    times_s = range(MIDNIGHT_S, MIDNIGHT_S + 900, 5)
    series = [
        (metric, dcgm_labels("a", gpu), [(at_s, 60 + at_s // renewal_s % 7) for at_s in times_s])
        for metric in (TEMPERATURE, POWER)
        for gpu, renewal_s in enumerate((30, 5))
    ]
    with metrics_servers.prometheus(tmp_path, series) as url:
        devices = figures("report", f"prometheus:{url}", *SPAN)
    assert [device["resolution_s"] for device in devices] == [30, 5]


def test_pages_shrink_to_the_servers_sample_limit(tmp_path, settings_of):
    series = [(TEMPERATURE, dcgm_labels("a", 0), samples(DIE_C))]
    with metrics_servers.prometheus(tmp_path, series, "--query.max-samples=500") as url:
        tracks = joined(everything(url, settings_of()))
    np.testing.assert_array_equal(tracks[gpu_uuid("a", 0), "die"], (TIMES_S, DIE_C))


def test_an_import_that_was_cut_off_resumes_and_counts_nothing_twice(url, tmp_path):
    asked_s, refuse_after_s = [], [MIDNIGHT_S + 2 * DAY_S]

    def relay(request):
        if request.command == "POST":
            asked_s.append(float(parse_qs(request.body.decode())["time"][0]))
            if asked_s[-1] > refuse_after_s[0]:
                return 401, "the token has expired"
        headers = {"Content-Type": request.headers["Content-Type"]}
        body = request.body or None
        return http.request(url + request.path, method=request.command, body=body, headers=headers)

    cut, whole = ("--state-dir", tmp_path / "cut"), ("--state-dir", tmp_path / "whole")
    with serving(relay) as relayed:
        first = run_cli("import", f"prometheus:{relayed}", *SPAN, *cut)
        asked_s.clear()
        refuse_after_s[0] = float("inf")
        second = run_cli("import", f"prometheus:{relayed}", *SPAN, *cut)
    assert first.returncode == 1 and "401" in first.stderr and "Traceback" not in first.stderr
    assert second.returncode == 0 and "resuming" in second.stderr
    assert min(asked_s) > MIDNIGHT_S + DAY_S
    assert not list((tmp_path / "cut").glob("import-*"))
    assert run_cli("import", f"prometheus:{url}", *SPAN, *whole).returncode == 0
    resumed, undisturbed = (figures("status", *state, "--at", "last") for state in (cut, whole))
    assert resumed == undisturbed and resumed[0]["debt_minutes"] > 0


@pytest.mark.parametrize(
    ("since", "until", "message"),
    [
        ("2020-01-01", "2020-01-02", "no GPU"),
        ("1d", "2d", "before --until"),
        ("9999w", None, "ten years"),
        ("last week", None, "is not a time"),
    ],
)
def test_a_span_with_nothing_to_read_is_refused(url, settings_of, since, until, message):
    args = argparse.Namespace(since=since, until=until, timezone=UTC)
    with pytest.raises(ThermoledgerError, match=message):
        list(prometheus_input.read_series(f"prometheus:{url}", args, settings_of()))


def test_a_password_is_sent_and_never_shown(tmp_path):
    login = http.Access(username="ops", password="s3cret")
    flags = ("-httpAuth.username=ops", "-httpAuth.password=s3cret")
    series = [(TEMPERATURE, dcgm_labels("a", 0), samples(DIE_C))]
    with metrics_servers.victoria_metrics(tmp_path, series, *flags, access=login) as url:
        config = tmp_path / "settings.toml"
        config.write_text(f'[[sources.endpoints]]\nurl="{url}"\nusername="ops"\npassword_env="PW"')
        words = ("report", f"prometheus:{url}", *SPAN, "--config", config)
        (device,) = figures(*words, env=os.environ | {"PW": "s3cret"})
        refused = run_cli("report", "prometheus:" + url.replace("//", "//ops:wr0ng@"), *SPAN)
    assert device["sensors"]["die"]["peak_c"] == 84
    assert "401" in refused.stderr and "wr0ng" not in refused.stderr


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (dcgm_text([{"GPU_TEMP": 60}]), "use scrape:URL"),
        ({"data": [TEMPERATURE], "warnings": ["store 2 is down"]}, "partial answer.*store 2"),
    ],
)
def test_a_foreign_or_partial_answer_is_no_history(settings_of, answer, message):
    with serving(lambda _: answer) as url, pytest.raises(SourceError, match=message):
        everything(url, settings_of())


def test_following_passes_on_each_sample_once_and_makes_up_an_outage(url, open_source):
    source = open_source(f"prometheus:{url}")
    start_s = MIDNIGHT_S + 3601
    polls_s = [*range(start_s, start_s + 200, 20), *range(start_s + 1200, start_s + 1300, 20)]
    readings = [reading for now_s in polls_s for reading in source.read(now_s)]
    own = [reading for reading in readings if reading.device.id == gpu_uuid("a", 0)]
    rows = (start_s - 120 <= TIMES_S) & (polls_s[-1] > TIMES_S)
    assert [(reading.time_s, reading.values["die"]) for reading in own] == samples(DIE_C, rows)
    assert own[-1].resolution_s == 30


def test_following_says_so_when_the_samples_end(url, open_source):
    source = open_source(f"prometheus:{url}")
    assert source.read(TIMES_S[-1] + 1)
    assert source.read(TIMES_S[-1] + 60) == []
    with pytest.raises(SourceError, match="no recent GPU temperature"):
        source.read(TIMES_S[-1] + 340)


def test_serve_follows_a_prometheus_that_scrapes_an_exporter(tmp_path):
    def scrape(_):
        return dcgm_text([{"GPU_TEMP": 80, "POWER_USAGE": 600 + time.time() % 50}])

    with serving(scrape) as exporter:
        targets = {"targets": [exporter.removeprefix("http://")], "labels": {"rack": "r1"}}
        job = {"job_name": "dcgm", "scrape_interval": "1s", "static_configs": [targets]}
        with (
            metrics_servers.prometheus(tmp_path, config={"scrape_configs": [job]}) as url,
            serving_ledger(tmp_path / "s", "--source", f"prometheus:{url}", "--interval", 1) as api,
        ):
            (device,) = eventually(
                lambda: [
                    d for d in api.get("/api/v1/devices").json()["devices"] if d["debt_minutes"]
                ]
            )
    assert (device["id"], device["sensors"]["die"]["peak_c"]) == (gpu_uuid("node-1", 0), 80)


def test_impossible_power_is_left_out_with_one_note(caplog):
    labels = {"__name__": POWER, "UUID": gpu_uuid("spiky", 0), "Hostname": "spiky", "gpu": "0"}
    series = RawSeries(labels, np.arange(5.0), np.array([90.0, 95, 2900, 92, 91]))
    for _ in range(2):
        ((_, columns),) = assemble([series], Identifier())
        assert columns["power_w"][1].tolist() == [90, 95, 92, 91]
    (note,) = caplog.messages
    assert note.startswith("spiky/gpu0: impossible power values")
