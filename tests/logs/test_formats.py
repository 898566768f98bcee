import json
from datetime import UTC

import pytest

from tests.support.logs import read, refusal
from thermoledger.logs.formats import scrapes

START_S = 1_776_804_860  # 2026-04-21 20:54:20 UTC
TWO_GPUS = {
    ("gpu0", "die"): [(START_S, 50), (START_S + 1, 51)],
    ("gpu1", "die"): [(START_S, 60), (START_S + 1, 61)],
}


def test_dmon_with_dates(save):
    header = (
        "#Date       Time        gpu  gtemp  mtemp\n#YYYYMMDD   HH:MM:SS    Idx      C      C\n"
    )
    rows = [
        f" 20260421   20:54:2{s}      {gpu}     {50 + 10 * gpu + s}      -\n"
        for s in (0, 1)
        for gpu in (0, 1)
    ]
    log = read(save(header + "".join(rows[:2]) + header + "".join(rows[2:])), timezone=UTC)
    assert (log.readings, log.notes.skipped_rows) == (TWO_GPUS, 0)


def test_dcgmi_dmon(save):
    header = "#Entity   TMPTR   MMTMP   POWER\nID         C       C       W\n"
    body = "GPU 3     50      N/A     62.9\nGPU-I 1   50      N/A     62.9\n"
    log = read(save((header + body) * 2), interval_s=2)
    assert log.readings == {
        ("gpu3", "die"): [(0, 50), (2, 50)],
        ("gpu3", "power_w"): [(0, 62.9), (2, 62.9)],
    }
    assert log.notes.skipped_rows == 0


JSON_SHAPES = {
    "long": lambda t, a, b: [{"ts": t, "gpu": 0, "temp_c": a}, {"ts": t, "gpu": 1, "temp_c": b}],
    "wide": lambda t, a, b: [{"ts": t, "gpu0_temp": a, "gpu1_temp": str(b)}],
    "nested": lambda t, a, b: [{"ts": t, "data": {"gpu0": {"temp": a}, "gpu1": {"temp": b}}}],
    "numbers": lambda t, a, b: [{"ts": t, "gpu_temps": [a, b]}],
    "objects": lambda t, a, b: [
        {"ts": t, "gpus": [{"temperature.gpu": c, "processes": [{"pid": 1}]} for c in (a, b)]}
    ],
}


@pytest.mark.parametrize("shape", JSON_SHAPES)
@pytest.mark.parametrize("style", ["lines", "array", "indented array", "indented objects"])
def test_json(save, shape, style):
    records = [r for s in (0, 1) for r in JSON_SHAPES[shape](START_S + s, 50 + s, 60 + s)]
    text = {
        "lines": "\n".join(map(json.dumps, records)),
        "array": json.dumps(records),
        "indented array": json.dumps(records, indent=1),
        "indented objects": "\n".join(json.dumps(record, indent=1) for record in records),
    }[style]
    log = read(save(text))
    assert (log.readings, log.notes.skipped_rows) == (TWO_GPUS, 0)


def test_torn_json_lines(save):
    path = save('mp": 1}\n{"t": 0, "temp": 50}\n{"t": 1, "te\n{"t": 2, "temp": null}\n{"temp": 9}')
    log = read(path)
    assert log.values() == [50]
    assert [example.split(":")[1] for example in log.notes.skipped] == ["1", "3", "5"]


def xml_of(second):
    gpus = "".join(
        f'<gpu id="{gpu}">\n<temperature><gpu_temp>{50 + 10 * gpu + second} C</gpu_temp>\n'
        "<gpu_temp_tlimit>30 C</gpu_temp_tlimit><gpu_temp_max_threshold>92 C"
        "</gpu_temp_max_threshold></temperature>\n</gpu>\n"
        for gpu in (0, 1)
    )
    return (
        '<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">\n'
        f"<nvidia_smi_log>\n<timestamp>Tue Apr 21 20:54:2{second} 2026</timestamp>\n"
        f"{gpus}</nvidia_smi_log>\n"
    )


def test_xml_loop_stopped_midway(save):
    log = read(save(xml_of(0) + xml_of(1) + xml_of(2).partition("</gpu_temp>")[0]), timezone=UTC)
    assert log.readings == TWO_GPUS
    assert log.devices["gpu0"].limits.shutdown_c == 92
    assert log.notes.skipped[0].endswith(":31: the file ends inside <gpu>")


def test_long_xml_loop(save, small_buffers):
    text = "".join(xml_of(s).replace("20:54", f"20:{m}") for m in (10, 11, 12) for s in range(10))
    assert read(save(text)).values() == list(range(50, 60)) * 3


def test_xml_entities_are_not_expanded(save):
    text = xml_of(0).replace('SYSTEM "nvsmi_device_v12.dtd"', '[<!ENTITY hot "99">]')
    log = read(save(text.replace("50 C", "&hot; C")))
    assert (list(log.devices), log.notes.skipped_rows) == (["gpu1"], 1)


def scrape_of(second, stamp=""):
    samples = (f'DCGM_FI_DEV_GPU_TEMP{{gpu="{g}"}} {50 + 10 * g + second}{stamp}\n' for g in (0, 1))
    return "# TYPE DCGM_FI_DEV_GPU_TEMP gauge\n" + "".join(samples)


def test_scrapes_in_a_row_need_an_interval(save):
    path = save(scrape_of(0) + scrape_of(1))
    assert "--interval" in refusal(path)
    assert read(path, interval_s=1, start_s=START_S).readings == TWO_GPUS


@pytest.mark.parametrize(
    "timed",
    [
        lambda s: scrape_of(s, f" {START_S + s}000"),
        lambda s: f"# {START_S + s}\n" + scrape_of(s),
        lambda s: f"Tue Apr 21 20:54:2{s} UTC 2026\n" + scrape_of(s),
    ],
)
def test_scrapes_with_times(save, timed):
    log = read(save(timed(1) + timed(0)))
    assert (log.readings, log.notes.skipped_rows) == (TWO_GPUS, 0)


def test_a_dump_in_series_order(save, monkeypatch):
    monkeypatch.setattr(scrapes, "BATCH_LINES", 10)
    samples = (
        f'DCGM_FI_DEV_{metric}{{gpu="0"}} {value} {START_S + s}\n'
        for metric, value in (("POWER_USAGE", 300), ("GPU_TEMP", 50))
        for s in range(35)
    )
    log = read(save("".join(samples)))
    assert (log.values("power_w"), log.values()) == ([300] * 35, [50] * 35)


def test_a_torn_sample_is_located(save):
    log = read(save(scrape_of(0) + 'DCGM_FI_DEV_GPU_TEMP{gpu="2'))
    assert (len(log.devices), log.notes.skipped[0].split(":")[1]) == (2, "4")


def test_black_box(save, tmp_path):
    header = {
        "thermoledger_black_box": 1,
        "run_id": "r",
        "boot_id": "b",
        "interval_s": 1,
        "devices": [{"id": "gpu0", "index": 0}, {"id": "gpu1", "index": 1}],
        "columns": [["gpu0", "die"], ["gpu1", "die"]],
    }
    rows = [[START_S + s, s, "normal", [50 + s, 60 + s]] for s in (1, 0)]
    lines = (json.dumps(line, separators=(",", ":")) for line in (header, *rows))
    path = save("\n".join(lines), "0000000001.jsonl")
    assert read(path).readings == read(tmp_path).readings == TWO_GPUS


def test_rows_above_the_first_header_count(save):
    header = "# gpu  pwr  gtemp\n# Idx    W      C\n"
    log = read(save("0 50\n0 100 51\n0 100 52\n" + header + "0 100 53\n"), interval_s=1)
    assert (log.values(), log.notes.skipped_rows) == ([51, 52, 53], 0)
    log = read(save("0,50\n1,5x1\nt,temp\n2,52\n"))
    assert (log.values(), log.notes.skipped_rows) == ([50, 52], 1)


@pytest.mark.parametrize(
    "document",
    [
        {"ts": [START_S, START_S + 1], "gpu0_temp": [50, 51], "gpu1_temp": [60, 61], "tags": ["a"]},
        {"ts": [START_S, START_S + 1], "temp": [[50, 60], [51, 61]]},
        {
            "time": "when it was saved",
            "events": [{"ts": 1, "text": "began"}],
            "samples": [
                {"ts": START_S + s, "gpus": [{"temp": 50 + s}, {"temp": 60 + s}]} for s in (0, 1)
            ],
        },
    ],
)
def test_a_whole_run_in_one_json_object(save, document):
    assert read(save(json.dumps(document))).readings == TWO_GPUS


def test_json_columns_of_unequal_length_are_refused(save):
    assert "differ in length" in refusal(save('{"ts": [0, 1, 2], "temp": [50, 51]}'))
