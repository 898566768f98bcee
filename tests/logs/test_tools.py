"""The logs of tools other than nvidia-smi's CSV, each in the layout that the tool writes."""

import bz2
import io
import json
import zipfile
from datetime import UTC, datetime

import polars as pl
import pytest

from tests.support.components import real_data
from tests.support.logs import read, refusal
from thermoledger.logs.files import archives

NOON_S = datetime(2026, 3, 4, 12, tzinfo=UTC).timestamp()
CSV = "time,temp\n0,50\n1,60\n"


def screen(second, *dies_c, task=""):
    lines = [
        f"Wed Mar  4 12:00:{second:02} 2026       ",
        "+" + "-" * 77 + "+",
        "| NVIDIA-SMI 570.1     Driver Version: 570.1     CUDA Version: 12.8     |",
        "| GPU  Name        Persistence-M | Bus-Id        Disp.A | Volatile Uncorr. ECC |",
        "| Fan  Temp   Perf  Pwr:Usage/Cap |         Memory-Usage | GPU-Util  Compute M. |",
    ]
    for index, die_c in enumerate(dies_c):
        lines += [
            f"|   {index}  NVIDIA H100 80GB HBM3    On  | 00000000:1{index}:00.0 Off |        0 |",
            f"| N/A   {die_c}C    P0    650W /  700W |  7MiB / 81559MiB |    98%      Default |",
        ]
    lines += ["|    0   N/A  N/A     41      C   python        70MiB |", "epoch 3, temperature=0.7"]
    return [f"{task}{line}\n" for line in lines]


def test_looped_screens_among_a_jobs_output(save):
    job = ["loading 12 shards\n"] * 300
    text = "".join(job + screen(0, 60, 70) + screen(5, 61, 71) + screen(10, 62, 72)[:-3])
    log = read(save(text), timezone=UTC)
    assert log.readings["gpu0", "die"] == [(NOON_S, 60), (NOON_S + 5, 61), (NOON_S + 10, 62)]
    assert (log.values(device="gpu1"), log.notes.skipped_rows) == ([70, 71], 1)
    assert (log.values("power_w")[0], log.values("utilization_pct")[0]) == (650, 98)
    assert log.devices["gpu1"].name == "NVIDIA H100 80GB HBM3"
    assert log.devices["gpu1"].limits.power_limit_w == 700


def test_the_screens_of_slurm_tasks_are_kept_apart(save):
    pairs = zip(screen(0, 60, task="0: "), screen(0, 80, task="1: "), strict=True)
    log = read(save("".join(map("".join, pairs))))
    assert [log.values(device=f"job-task{task}/gpu0") for task in (0, 1)] == [[60], [80]]


def test_a_table_after_one_screen_is_read_as_the_table(save):
    assert read(save("".join(screen(0, 33)) + CSV)).values() == [50, 60]


def answer(second, gpus, attached=2):
    text = (
        f"\n==============NVSMI LOG==============\n\nTimestamp   : Wed Mar  4 12:00:0{second} 2026"
    )
    text += f"\nAttached GPUs   : {attached}\n"
    for bus, die_c in gpus.items():
        text += f"""GPU 00000000:{bus}:00.0
    Temperature
        GPU Current Temp        : {die_c} C
        GPU T.Limit Temp        : 20 C
        GPU Slowdown Temp       : 89 C
    GPU Power Readings
        Average Power Draw      : 400.50 W
    GPU Memory Power Readings
        Average Power Draw      : 40.00 W
"""
    return text


def test_looped_answers_of_nvidia_smi_q(save):
    text = answer(0, {"1A": 60, "3B": 70}) + answer(1, {"1A": 61, "3B": 71}) + answer(2, {"1A": 62})
    log = read(save(text), timezone=UTC)
    assert (log.values(), log.times()[0]) == ([60, 61, 62], NOON_S)
    assert (log.values(device="gpu1"), log.values("power_w")[0]) == ([70, 71], 400.5)
    assert log.devices["gpu0"].limits.slowdown_c == 89


def test_one_gpu_of_several_is_not_taken_for_the_first(save):
    assert list(read(save(answer(0, {"3B": 70}))).devices) == ["00000000:3B:00.0"]


def progress(percentage, first, second):
    speeds = "proc'd: 8 (100 Gflop/s) - 8 (100 Gflop/s)   errors: 0 - 0"
    return f"\r{percentage:.1f}%  {speeds}   temps: {first} - {second} "


BURN = [progress(10, "50 C", "--"), progress(50, "70 C", "75 C"), progress(100, "80 C", "85 C")]


def test_gpu_burn_takes_its_times_from_its_length_or_its_summaries(save):
    log = read(save("Burning for 60 seconds.\n" + "".join(BURN)))
    assert log.readings["gpu0", "die"] == [(6, 50), (30, 70), (60, 80)]
    assert log.values(device="gpu1") == [75, 85]
    summaries = [f"\n\tSummary at:   Wed Mar  4 12:00:{s:02} UTC 2026\n" for s in (6, 30, 59)]
    log = read(save("".join(map("".join, zip(BURN, summaries, strict=True)))))
    assert log.times() == [NOON_S + 6, NOON_S + 30, NOON_S + 60]
    assert "length is unknown" in refusal(save("".join(BURN)))


def test_of_several_tools_in_one_file_the_fullest_log_is_read(save):
    screens = "".join(screen(0, 60) + screen(1, 61) + screen(2, 62))
    assert read(save(answer(0, {"1A": 30}) + screens)).values() == [60, 61, 62]
    assert read(save("".join(BURN) + "\n" + screens)).values() == [60, 61, 62]
    assert read(save(CSV + "".join(BURN))).values() == [50, 60]
    assert read(save("time,temp,raw\n0,50,RAM 1/8MB (lfb) GPU@50C\n")).values() == [50]


def test_a_real_burn():
    log = read(real_data("gpu-burn/v100x8.txt"))
    assert [device.index for device in log.devices.values()] == list(range(8))
    assert max(max(log.values(device=key)) for key in log.devices) == 52


def test_tegrastats(save):
    line = (
        "RAM 1/8MB (lfb 2x4MB) GR3D_FREQ 40%@[305,0] CPU@50.5C PMIC@100C GPU@{}C VDD_GPU 2800mW/9mW"
    )
    text = "".join(
        f"03-04-2026 12:00:0{s} {line.format(c)}\n" for s, c in enumerate((55, -256, 56))
    )
    log = read(save(text), timezone=UTC)
    assert log.readings["gpu0", "die"] == [(NOON_S, 55), (NOON_S + 2, 56)]
    assert (log.values("power_w")[0], log.values("board", "host:")) == (2.8, [50.5] * 3)
    undated = save(f"{line.format(55)}\n" * 3)
    assert "--interval" in refusal(undated)
    assert read(undated, interval_s=2).times() == [0, 2, 4]


def test_influx_lines(save):
    text = f"""cpu,host=n usage_idle=99.5 {NOON_S:.0f}000000000
temp,host=n,sensor=k10temp temp=91 {NOON_S:.0f}000000000
> nvidia_smi,host=n,index=1,name=RTX\\ 4090,uuid=GPU-a temperature_gpu=64i,power_draw=250.5,\
driver_version="5 x,y=1" {NOON_S:.0f}000000000
DCGM_FI_DEV_GPU_TEMP,Hostname=m,gpu=2 gauge=70 {NOON_S:.0f}000000000
amd_rocm_smi,gpu_id=0x6861,host=k,name=card3 temperature_sensor_edge=41 {NOON_S:.0f}000000000
"""
    log = read(save(text))
    assert {key: log.values(device=key) for key in log.devices} == {
        "GPU-a": [64],
        "m/gpu2": [70],
        "k/gpu3": [41],
    }
    assert log.readings["GPU-a", "power_w"] == [(NOON_S, 250.5)]
    assert log.devices["GPU-a"].name == "RTX 4090"
    assert "'temp.temp' is not used" in log.notes.warnings[0]


@pytest.mark.parametrize(("unit", "has_power"), [("W", True), ("%", False)])
def test_afterburner_gives_power_only_in_watts(save, unit, has_power):
    lines = [
        "00,Hardware monitoring log v1.6",
        "01,First,Second",
        "02,GPU1 temperature  ,GPU2 temperature  ,GPU2 power  ,CPU1 temperature",
        *(f"03,{n}  ,{each}  ,0.000" for n, each in enumerate(("°C", "°F", unit, "°C"))),
        "80,50.000  ,167.000  ,95.000  ,99.000",
        "80,51.000  ,1",
    ]
    text = "".join(f"{line[:3]} 04-03-2026 12:00:00, {line[3:]}\r\n" for line in lines)
    log = read(save(text.encode("cp1252")), timezone=UTC)
    assert log.readings["gpu0", "die"] == [(NOON_S, 50)]
    assert (log.values(device="gpu1"), log.devices["gpu1"].name) == ([75], "Second")
    assert ("power_w" in log.channels("gpu1")) == has_power
    assert ("GPU2 power [%]" in log.notes.warnings[0]) != has_power
    assert log.notes.skipped_rows == 1


def test_hwinfo_with_two_gpus_and_its_footer(save):
    gpu = '"GPU Temperature [°C]","GPU Hot Spot Temperature [°C]","GPU Power [W]",'
    header = f'Date,Time,"CPU Package [°C]","Core 0 Clock [MHz]","GPU Clock [MHz]",{gpu}{gpu}\r\n'
    rows = "".join(f"4.3.2026,12:0:{s}.5,90,4000,300,50,60,100,70,80,200,\r\n" for s in (8, 10))
    footer = header + ",,CPU [#0]: A,CPU [#0]: A,Drive: [C:, D:],GPU [#0]: B,\r\n"
    log = read(save((header + rows + footer).encode("cp1252")), timezone=UTC)
    assert log.readings["gpu0", "die"] == [(NOON_S + 8.5, 50), (NOON_S + 10.5, 50)]
    assert log.channels("gpu1") == log.channels() == {"die", "hotspot", "power_w"}
    assert (log.values("power_w", "gpu1"), log.notes.skipped_rows) == ([200, 200], 0)


def test_gpu_z_with_its_header_joined_to_the_first_row(save):
    header = (
        " Date , GPU Clock [MHz] , GPU Temperature [°C] , GPU Chip Power Draw [W] ," + "\0" * 99
    )
    rows = "".join(f"2026-03-04 12:00:0{s} , 99.8 , 47.0 , 180.0 ,\r\n" for s in (0, 1))
    log = read(save((header + rows).encode("cp1252")))
    assert (log.values(), log.values("power_w")) == ([47, 47], [180, 180])


def test_xpu_smi(save):
    text = (
        "Timestamp, DeviceId, GPU Frequency (MHz), GPU Core Temperature (Celsius Degree), "
        "GPU Memory Temperature (Celsius Degree)\n08:00:00.000,    1, 1600, 64.00,  N/A\n"
    )
    log = read(save(text))
    assert (log.values(device="gpu1"), log.values("sm_clock_mhz", "gpu1")) == ([64], [1600])


def table_of(names, *rows):
    header = ",".join('"' + name.replace('"', '""') + '"' for name in names)
    return "\n".join([header, *rows]) + "\n"


def test_grafana_series_are_told_apart_by_their_labels(save):
    labels = 'Hostname="n", UUID="GPU-a", gpu="3", instance="x:9400", modelName="H100", pod="{}"'
    names = [f"DCGM_FI_DEV_GPU_TEMP{{{labels.format(pod)}}}" for pod in "ab"]
    names.append(f"DCGM_FI_DEV_POWER_USAGE{{{labels.format('a')}}}")
    log = read(save(table_of(["Time", *names], "0,60 °C,,300 W", "30,,61 °C,310 W")))
    assert (log.values(device="GPU-a"), log.values("power_w", "GPU-a")) == ([60, 61], [300, 310])
    assert (log.devices["GPU-a"].host, log.devices["GPU-a"].index) == ("n", 3)


def test_grafana_series_without_a_metric_must_look_like_temperatures(save):
    names = ["Time", '{"Hostname": "n", "gpu": "0"}', '{"Hostname": "n", "gpu": "1"}']
    log = read(save(table_of(names, "0,55,64", "30,56,73")))
    assert log.values(device="n/gpu1") == [64, 73]
    assert "taken for die temperatures" in log.notes.warnings[0]
    load = save(table_of(names, "0,55,0", "30,56,100"))
    assert "names no metric" in refusal(load)
    assert read(load, columns=(("3", "utilization_pct"),)).channels("n/gpu1") == {"utilization_pct"}


def test_each_run_of_weights_and_biases_is_a_host(save):
    names = [f"run {n} - system/gpu.0.temp{end}" for n in "ab" for end in ("", "__MIN", "__MAX")]
    log = read(
        save(table_of(["Relative Time (Process)", *names], "0,5,5,5,75,75,75", "15,6,6,6,,,"))
    )
    assert log.readings["run a/gpu0", "die"] == [(0, 5), (15, 6)]
    assert log.values(device="run b/gpu0") == [75]
    keys = ("gpu.1.temp", "gpu.process.1.temp", "gpu.1.powerWatts", "gpu.1.powerPercent")
    log = read(save(table_of(["_timestamp", *(f"system.{k}" for k in keys)], "1,60,60,300,43")))
    assert (log.values(device="gpu1"), log.values("power_w", "gpu1")) == ([60], [300])


def test_means_and_maxima_keep_the_peak_and_say_so(save):
    rows = [f"node-{n}\t{3600 * h}\t70\t5{h}\t6{h}" for h in range(7) for n in "ab"]
    path = save("\n".join(["name\ttimestamp\tpowerave\ttempave\ttempmax", *rows]) + "\n")
    log = read(path)
    assert max(log.values(device="node-b/gpu0")) == 66
    assert log.values("power_w", "node-a/gpu0") == [70] * 7
    assert "upper bounds" in log.notes.warnings[0]
    assert max(read(path, columns=(("tempave", "die"),)).values(device="node-a/gpu0")) == 56


@pytest.mark.parametrize(
    "name", ["Wall Power (W)", "pkgpower", "Tctl", "Probe [°C]", "rail [W]", "power_7", "temp"]
)
def test_what_looks_like_power_or_temperature_is_never_dropped_unsaid(save, name):
    log = read(save(f"time,gpu_temp,{name},attempt,power.max_limit\n0,50,60,1,700\n"))
    (note,) = log.notes.warnings
    assert f": {name!r} is not used" in note


def test_a_refusal_never_guesses_which_column_is_the_temperature(save):
    message = refusal(save("2026-03-04 12:00:00, 99.8, 47\n2026-03-04 12:00:01, 99.8, 48\n"))
    assert "--column 1=time --column N=die" in message and "2 ('99.8'), 3 ('47')" in message


def test_a_bmc_with_only_a_cpu_sensor_is_refused_as_that(save):
    sensors = [{"Name": "CPU1 Temp", "PhysicalContext": "CPU", "ReadingCelsius": 41}]
    assert "only 'CPU1 Temp'" in refusal(save(json.dumps({"Temperatures": sensors})))


def test_json_may_be_one_long_line(save):
    records = [{"t": t, "temp": 60, "pad": "x" * 5000} for t in range(300)]
    assert len(read(save(json.dumps(records))).values()) == 300


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


def parquet():
    content = io.BytesIO()
    pl.DataFrame({"time": [0, 1], "temp": [50.0, 60.0], "tags": [[1], [2]]}).write_parquet(content)
    return content.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(bz2.compress(CSV.encode(), 1), id="bzip2 -1"),
        pytest.param(zipped({"README": "hello", "__MACOSX/._a": "\0", "a/log": CSV}), id="zip"),
        pytest.param(parquet(), id="parquet"),
        pytest.param(zipped({"log": parquet()}), id="zipped parquet"),
    ],
)
def test_packed_logs(save, content):
    assert read(save(content)).readings["gpu0", "die"] == [(0, 50), (1, 60)]


def test_packed_logs_that_cannot_be_read(save, monkeypatch):
    assert "workbook" in refusal(save(zipped({"[Content_Types].xml": "<a/>"})))
    assert "damaged" in refusal(save(zipped({"log": CSV})[:-30]))
    assert "damaged" in refusal(save(parquet()[:-30]))
    monkeypatch.setattr(archives, "FREELY_UNPACKED_BYTES", 1 << 20)
    assert "200 times" in refusal(save(zipped(dict.fromkeys("abc", "0" * 900000))))
