"""Pods and Slurm jobs, from exporters' labels into the ledger and a review."""

import time

import pytest

from tests.incidents.commands import printed
from tests.support.exporter import serving
from tests.support.metrics_servers import prometheus
from tests.support.processes import eventually
from tests.support.series import wandering
from tests.support.server import serving_ledger
from thermoledger import api
from thermoledger.cli.main import main
from thermoledger.ledger.ledger import open_ledger
from thermoledger.ledger.records.workloads import load_runs, store_runs
from thermoledger.ledger.settings import LedgerSettings
from thermoledger.model.workloads import Run, Workload
from thermoledger.sources.exporters.parser import parse_scrape

START_S = int(time.time()) // 3600 * 3600 - 4 * 3600
JOBSTATS = 'minor_number="2",name="NVIDIA A100",uuid="GPU-a"'


def temperature(labels):
    return f'DCGM_FI_DEV_GPU_TEMP{{gpu="0",UUID="GPU-a",{labels}}} 70\n'


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (['namespace="ml",pod="a"', 'namespace="ml",pod="b"'], ["ml/a", "ml/b"]),
        (['pod_namespace="ml",pod_name="a"'], ["ml/a"]),
        (
            ['namespace="gpu",pod="dcgm-exporter-x",exported_namespace="ml",exported_pod="a"'],
            ["ml/a"],
        ),
        (['namespace="gpu",pod="nvidia-dcgm-exporter-x"'], []),
        (['namespace="",pod="",job="dcgm"'], []),
        (['hpc_job="77"'], ["job 77"]),
        (['jobid="0"'], []),
    ],
)
def test_labels(labels, names):
    (reading,) = parse_scrape("".join(map(temperature, labels)), START_S, "n1")
    assert [workload.name for workload in reading.workloads] == names


def test_jobstats_and_telegraf_names():
    values = {"jobId": "3.4853925e+07", "temperature_celsius": 61, "duty_cycle": 97}
    values["power_usage_milliwatts"] = 250_500
    text = "".join(f"nvidia_gpu_{name}{{{JOBSTATS}}} {value}\n" for name, value in values.items())
    (reading,) = parse_scrape(text, START_S, "n1")
    assert reading.values == {"die": 61, "power_w": 250.5, "utilization_pct": 97}
    assert (reading.device.index, reading.workloads) == (2, (Workload("34853925"),))

    values = {"temperature_gpu": 61, "power_draw": 250.5, "utilization_gpu": 97, "fan_speed": 40}
    values["clocks_current_sm"] = 1410
    labels = 'host="n7",index="1",name="A100",uuid="GPU-a"'
    text = "".join(f"nvidia_smi_{name}{{{labels}}} {value}\n" for name, value in values.items())
    (reading,) = parse_scrape(text, START_S, None)
    assert list(reading.values.values()) == list(values.values())
    assert (reading.device.host, reading.device.index) == ("n7", 1)


def stored(state_dir):
    with open_ledger(state_dir) as ledger:
        return load_runs(ledger.database, 0, time.time()).get("GPU-a", [])


def test_a_server_keeps_what_each_gpu_ran(tmp_path):
    jobs = ["1"]
    with (
        serving(lambda _: temperature(f'hpc_job="{jobs[-1]}"')) as url,
        serving_ledger(tmp_path, "--source", f"scrape:{url}", "--interval", 0.2),
    ):
        eventually(lambda: stored(tmp_path))
        jobs.append("2")
        eventually(lambda: len(stored(tmp_path)) == 2)
    first, second = stored(tmp_path)
    assert (first.workload.job, second.workload.job, first.last_s) == ("1", "2", second.first_s)


def test_jobstats_history_is_imported_with_its_jobs(tmp_path):
    times_s = range(START_S, START_S + 3 * 3600, 60)
    series = [
        ("nvidia_gpu_temperature_celsius", JOBSTATS, [(t, 60) for t in times_s]),
        ("nvidia_gpu_jobId", JOBSTATS, [(t, (7, 0, 8)[(t - START_S) // 3600]) for t in times_s]),
    ]
    with prometheus(tmp_path, series) as url:
        for _ in range(2):
            printed("import", f"prometheus:{url}", "--since", "1d", "--state-dir", tmp_path)
    found = [(r.workload.job, r.first_s - START_S, r.last_s - START_S) for r in stored(tmp_path)]
    assert found == [("7", 0, 3600), ("8", 7200, 10_800)]


def test_a_review_of_saved_scrapes(tmp_path, capsys):
    """Two hours. In the second, one of a job's three GPUs runs at half its clock for 30 minutes."""
    lines = []
    for minute in range(121):
        for gpu in range(3):
            slowed = gpu == 1 and 70 <= minute < 100
            labels = f'gpu="{gpu}",UUID="GPU-{gpu}",Hostname="n1",hpc_job="{1 + minute // 60}"'
            values = {"GPU_TEMP": 87 if slowed else 70, "SM_CLOCK": 900 if slowed else 1800}
            values |= {"CLOCKS_EVENT_REASONS": 0x20 * slowed, "GPU_UTIL": 99}
            stamp = (START_S + 60 * minute) * 1000
            lines += [f"DCGM_FI_DEV_{k}{{{labels}}} {v} {stamp}\n" for k, v in values.items()]
    (log := tmp_path / "scrapes.txt").write_text("".join(lines))
    period = "--since", START_S + 3600, "--until", START_S + 7200
    review = printed("report", log, *period, "--json")["review"]
    assert review == api.report(log, since=START_S + 3600, until=START_S + 7200)["review"]
    (job,) = review["jobs"]
    assert (job["job"], job["slowest"], job["gpu_count"]) == ("2", "n1/gpu1", 3)
    assert (job["lost_gpu_hours"], job["estimated_waited_gpu_hours"]) == (0.25, 0.5)
    assert (review["before"]["lost_gpu_hours"], review["lost_gpu_hours_change"]) == (0, 0.25)
    assert main(["report", str(log), "--since", "30m"]) == 1
    assert "there are no GPU readings from" in capsys.readouterr().err


def test_without_throttling_readings_the_cost_is_unknown(tmp_path):
    rows = "".join(f"{START_S + 60 * minute},80\n" for minute in range(60))
    (log := tmp_path / "log.csv").write_text(f"timestamp,temperature.gpu\n{rows}")
    assert printed("report", log, "--since", "1d", "--json")["review"]["lost_gpu_hours"] is None
    assert "What heat cost is unknown" in printed("report", log, "--since", "1d")


def test_jobs_expire_with_the_hourly_summaries(tmp_path):
    days_s = [START_S - days * 86_400 for days in (12, 2)]
    with open_ledger(tmp_path, LedgerSettings(keep_readings_days=3, keep_hours_days=6)) as ledger:
        for day_s in days_s:
            ledger.add(wandering(0.1, start_s=day_s))
            store_runs(ledger.database, {"GPU-a": [Run(Workload("1"), day_s, day_s + 300)]})
        ledger.expire(time.time(), time.time())
    assert [run.first_s for run in stored(tmp_path)] == days_s[1:]
