"""Published recordings, against figures worked out here from the text, in plain Python."""

import json
import lzma
import math
import statistics
import tarfile
from collections import defaultdict
from datetime import datetime
from itertools import pairwise

import pytest
import rainflow

from tests.support.components import real_data
from tests.support.logs import read, refusal
from thermoledger.cli.main import main

THRESHOLD_C = 55
HEADERLESS = ["--column=1=time", "--column=2=index", "--column=3=power_w", "--column=4=die"]


def number(cell):
    return float(cell.split()[0])


def seconds(cell):
    try:
        return float(cell)
    except ValueError:
        return datetime.fromisoformat(cell.replace("/", "-")).timestamp()


def parse(text, index, temperature, power):
    """By GPU, (time, °C, W) from the columns at the given places."""
    by_gpu = defaultdict(list)
    for cells in (line.split(",") for line in text.splitlines()):
        if cells[0][:1].isdigit():
            watts = number(cells[power]) if power else None
            gpu = int(cells[index]) if index else 0
            by_gpu[gpu].append((seconds(cells[0]), number(cells[temperature]), watts))
    return by_gpu


def expected_figures(readings):
    readings = sorted({row[0]: row for row in sorted(readings)}.values())
    steps = [(later[0] - row[0], *row[1:]) for row, later in pairwise(readings)]
    longest_s = max(60, 3 * statistics.median(step[0] for step in steps[:100]))
    held = [step for step in steps if step[0] <= longest_s]
    covered_s = sum(held_s for held_s, _, _ in held)
    temperatures = [celsius for _, celsius, _ in readings]
    crossings, armed = 0, temperatures[0] <= THRESHOLD_C
    for celsius in temperatures:
        if armed and celsius > THRESHOLD_C:
            crossings, armed = crossings + 1, False
        armed = armed or celsius <= THRESHOLD_C - 3
    ageing = 0.7 / 8.617333262e-5
    return {
        "covered_s": covered_s,
        "energy_wh": held[0][2] and sum(s * watts for s, _, watts in held) / 3600,
        "peak_c": max(temperatures),
        "mean_c": sum(s * celsius for s, celsius, _ in held) / covered_s,
        "minutes_above": sum(s for s, celsius, _ in held if celsius > THRESHOLD_C) / 60,
        "crossings": crossings,
        "cycles": sum(n for k, n in rainflow.count_cycles(temperatures) if k >= 3 - 1e-9),
        "wear_hours": sum(
            s / 3600 * math.exp(ageing * (1 / 348.15 - 1 / (celsius + 273.15)))
            for s, celsius, _ in held
        ),
    }


def assert_figures(device, readings, sensor="die", ignoring=()):
    found = device | device["sensors"][sensor]
    for name, value in expected_figures(readings).items():
        if value is None:
            assert found[name] is None, name
        elif name not in ignoring:
            assert found[name] == pytest.approx(value, rel=1e-4, abs=1e-4), name


@pytest.fixture
def report(capsys):
    def run(name, *flags):
        words = ["report", str(real_data(name)), "--json", f"--threshold={THRESHOLD_C}", *flags]
        assert main(words) == 0
        return json.loads(capsys.readouterr().out)

    return run


def text_of(name):
    content = real_data(name).read_bytes()
    return (lzma.decompress(content) if name.endswith(".xz") else content).decode()


def by_index(result):
    return {device["index"] or 0: device for device in result["devices"]}


@pytest.mark.parametrize(
    ("name", "places", "skipped"),
    [
        ("custom-csv/8gpu-one-hot-peer-3min.csv", (1, 2, 4), 0),
        ("custom-csv/gb10-gemma31b-2h.csv", (None, 2, 1), 0),
        ("custom-csv/gb10-muse30b-3h.csv", (None, 2, 1), 0),
        ("nvidia-smi-csv/a100-corrupt-mixed-with-dcgmi.csv", (1, 5, 3), 288),
        ("nvidia-smi-csv/a100-pcie-nounits-light-load.csv", (1, 5, 3), 0),
        ("nvidia-smi-csv/h100x4-training-37min-torn-line.csv", (1, 2, 4), 1),
        ("nvidia-smi-csv/h100x8-training-33min.csv", (1, 2, 4), 0),
        ("nvidia-smi-csv/rtxpro6000-vllm-noheader-epoch.csv", (1, 3, 2), 0),
        ("nvidia-smi-csv/single-gpu-hot-40h.csv.xz", (None, 4, 5), 0),
    ],
)
def test_csv(report, name, places, skipped):
    result = report(name, *(HEADERLESS if "noheader" in name else ()))
    expected = parse(text_of(name), *places)
    assert by_index(result).keys() == expected.keys()
    for gpu, device in by_index(result).items():
        assert_figures(device, expected[gpu])
    assert result["skipped_rows"] == skipped


def test_dcgm_csv_takes_energy_from_its_counter(report):
    name = "custom-csv/h100x8-dcgm-10hz-77C.csv.xz"
    devices, text = by_index(report(name)), text_of(name)
    for gpu, readings in parse(text, 2, 5, 19).items():
        assert_figures(devices[gpu], readings, ignoring=["energy_wh"])
        energy_wh = (readings[-1][2] - readings[0][2]) / 3.6e6
        assert devices[gpu]["energy_wh"] == pytest.approx(energy_wh, rel=1e-4)


def test_wide_bmc_log_gives_no_gpu_the_system_power(report):
    name = "custom-csv/h100x8-bmc-node0.csv"
    devices = by_index(report(name))
    for gpu in range(8):
        assert_figures(devices[gpu], parse(text_of(name), None, 3 + gpu, None)[0])


def test_a_zone_belongs_to_the_host(report):
    name = "custom-csv/gb10-long-prefill-zone.csv"
    result = report(name)
    (host,), readings = result["hosts"], parse(text_of(name), None, 1, None)[0]
    assert result["devices"] == []
    assert_figures(host, readings, "board", ignoring=["minutes_above", "crossings"])


def test_dmon(report):
    name = "nvidia-smi-dmon/v100-tensorflow.dmon"
    rows = [line.split() for line in text_of(name).splitlines() if not line.startswith("#")]
    (device,) = report(name, "--interval=1")["devices"]
    assert_figures(device, [(n, float(row[2]), float(row[1])) for n, row in enumerate(rows)])


@pytest.mark.parametrize(
    ("name", "places"),
    [
        ("custom-csv/gb10-88-runs.tar.xz", (None, 2, 1)),
        # Two of these runs overlap in time, so they cannot all be one machine's.
        ("nvidia-smi-csv/h100-18-runs.tar.xz", (1, 2, 4)),
    ],
)
def test_each_run_of_an_archive(name, places):
    path = real_data(name)
    log, devices = read(path), 0
    with tarfile.open(path) as archive:
        for member in archive:
            text = archive.extractfile(member).read().decode()
            for gpu, rows in parse(text, *places).items():
                rows = sorted({row[0]: row for row in sorted(rows)}.values())
                device = f"{path}:{member.name}/gpu{gpu}"
                assert log.values("die", device) == [celsius for _, celsius, _ in rows]
                assert log.times("die", device) == pytest.approx([r[0] for r in rows], abs=1e-5)
                devices += 1
    assert len(log.devices) == devices


@pytest.mark.parametrize(
    ("name", "gpus", "die_c", "memory_c"),
    [
        ("dcgm-exporter/a100-mig-docs-excerpt.prom", 1, 61, 69),
        ("dcgm-exporter/a10g-kubernetes-labels.prom", 1, 65, None),
        ("dcgm-exporter/gb200x4.prom", 4, 28, 31),
        ("nvidia-gpu-exporter/h100-load.prom", 1, 59, 54),
        ("nvidia-smi-xml/a100-sxm4-v12.xml", 1, 27, 44),
        ("nvidia-smi-xml/gtx-1070-ti.xml", 1, 39, None),
        ("nvidia-smi-xml/rtx-3080-v13.xml", 1, 27, None),
        ("redfish/dgx-h100-cpuboard-thermalmetrics.json", 8, 27, 35),
        ("redfish/dgx-h100-thermal.json", 8, 27, 35),
        ("redfish/gb200-hgx-metricreport.json", 4, 36.46875, 39),
    ],
)
def test_snapshots(report, name, gpus, die_c, memory_c):
    devices = by_index(report(name))
    sensors = devices[0]["sensors"]
    assert len(devices) == gpus
    assert sensors["die"]["peak_c"] == pytest.approx(die_c, abs=0.01)
    assert sensors.get("memory", {}).get("peak_c") == memory_c


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("dcgmi-dmon/h100-no-temperature-na.txt", "no temperature column"),
        ("inference-metrics/vllm-v1-minimax.prom", "no usable temperature"),
        ("llm-traces/azure-2023-conv.csv", "no temperature column"),
        ("llm-traces/mooncake-conversation.jsonl.xz", "no temperature column"),
        ("node-exporter/gb200-no-thermal.prom", "no usable temperature"),
        ("nvidia-smi-csv/rtxpro6000-vllm-noheader-epoch.csv", "has no header"),
        ("nvidia-smi-dmon/v100-tensorflow.dmon", "--interval"),
        ("nvidia-smi-multi-capture/h100-mig.txt", "several nvidia-smi commands"),
        ("nvidia-smi-multi-capture/h200.txt", "several nvidia-smi commands"),
    ],
)
def test_refusals(name, cause):
    assert cause in refusal(real_data(name))


def test_the_parts_of_a_capture_are_read_once_cut_out(save):
    lines = text_of("nvidia-smi-multi-capture/h200.txt").splitlines(keepends=True)
    every_field = read(save("".join(lines[1739:1741] + lines[2103:2105])))
    assert every_field.values("die") == [28, 52]
    assert every_field.values("memory") == [32, 40]
    assert every_field.values("power_w") == [77.71, 627.40]
    (note,) = every_field.notes.warnings
    assert ": 'module.power.draw.average [W]', 'module.power.draw.instant [W]' are not" in note
    assert read(save("".join(lines[1783:1790])), interval_s=1).values("memory")[:2] == [31, 32]
