import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from tests.support.components import real_data, require_program
from tests.support.exporter import dcgm_labels, dcgm_text, gpu_uuid, serving
from tests.support.processes import eventually, free_port, running
from tests.support.sysfs_tree import SysfsTree, write
from thermoledger.sources.base import SourceError
from thermoledger.sources.exporters import ScrapeParser, parse_scrape
from thermoledger.sources.validation import is_valid

NODE = """\
node_hwmon_chip_names{chip="0000:00:01_1_0000:03:00_0",chip_name="amdgpu"} 1
node_hwmon_chip_names{chip="nvme_nvme0",chip_name="nvme"} 1
node_hwmon_chip_names{chip="platform_coretemp_0",chip_name="coretemp"} 1
node_hwmon_chip_names{chip="thermal_thermal_zone0",chip_name="acpitz"} 1
node_hwmon_fan_rpm{chip="platform_acpi_fan",sensor="fan1"} 2400
node_hwmon_power_average_watt{chip="0000:00:01_1_0000:03:00_0",sensor="power1"} 212
node_hwmon_sensor_label{chip="0000:00:01_1_0000:03:00_0",label="edge",sensor="temp1"} 1
node_hwmon_sensor_label{chip="0000:00:01_1_0000:03:00_0",label="junction",sensor="temp2"} 1
node_hwmon_sensor_label{chip="platform_coretemp_0",label="Package id 0",sensor="temp1"} 1
node_hwmon_temp_celsius{chip="0000:00:01_1_0000:03:00_0",sensor="temp1"} 61
node_hwmon_temp_celsius{chip="0000:00:01_1_0000:03:00_0",sensor="temp2"} 88
node_hwmon_temp_celsius{chip="nvme_nvme0",sensor="temp1"} 99
node_hwmon_temp_celsius{chip="platform_coretemp_0",sensor="temp1"} 66
node_hwmon_temp_celsius{chip="thermal_thermal_zone0",sensor="temp1"} 55
node_hwmon_temp_crit_celsius{chip="platform_coretemp_0",sensor="temp1"} 100
node_memory_MemAvailable_bytes 2.147483648e+09
node_thermal_zone_temp{type="acpitz",zone="0"} 55
node_thermal_zone_temp{type="acpitz",zone="1"} 71.5
node_uname_info{machine="x86_64",nodename="box"} 1
"""
AMD = """\
{p}gpu_edge_temperature{{gpu_id="0",gpu_partition_id="0",serial_number="69",hostname="m"}} 0
{p}gpu_junction_temperature{{gpu_id="0",gpu_partition_id="0",serial_number="69",hostname="m"}} 81
{p}gpu_hbm_temperature{{gpu_id="0",hbm_index="0",serial_number="69",hostname="m"}} 72
{p}gpu_hbm_temperature{{gpu_id="0",hbm_index="1",serial_number="69",hostname="m"}} 65535
{p}gpu_power_usage{{gpu_id="0",gpu_partition_id="0",serial_number="69",hostname="m"}} 540
{p}gpu_power_usage{{gpu_id="1",gpu_partition_id="1",serial_number="69",hostname="m"}} 0
{p}gpu_energy_consumed{{gpu_id="0",gpu_partition_id="0",serial_number="69",hostname="m"}} 5e+06
"""


@pytest.fixture
def source(open_source):
    return open_source("scrape:http://127.0.0.1:1")


@pytest.mark.parametrize(
    ("file", "count", "wanted"),
    [
        ("dcgm-exporter/gb200x4.prom", 4, {"die": 28, "memory": 31, "power_w": 170.582}),
        ("dcgm-exporter/a100-mig-docs-excerpt.prom", 1, {"die": 61, "energy_j": 319159.391}),
        ("dcgm-exporter/a10g-kubernetes-labels.prom", 1, {"die": 65, "utilization_pct": 100}),
        ("nvidia-gpu-exporter/h100-load.prom", 1, {"die": 59, "memory": 54, "sm_clock_mhz": 1980}),
    ],
)
def test_real_scrapes(file, count, wanted):
    readings = parse_scrape(real_data(file).read_text(), 5, None)
    first = readings[0]
    assert len(readings) == count
    assert {channel: first.values[channel] for channel in wanted} == pytest.approx(wanted)
    assert first.device.id.startswith("GPU-") and first.device.index == 0


@pytest.mark.parametrize(
    "file", ["node-exporter/gb200-no-thermal.prom", "inference-metrics/vllm-v1-minimax.prom"]
)
def test_real_scrapes_without_a_temperature(source, file):
    with pytest.raises(SourceError, match="no usable temperature"):
        source.accept(real_data(file).read_text(), 5)


@pytest.mark.parametrize(
    "blank", [2147483632, 2147483635, 9223372036854775794, 140737488355328.0, "NaN", "+Inf", -273]
)
def test_blanks_and_margins_are_no_readings(blank):
    fields = ("MEMORY_TEMP", "POWER_USAGE", "TOTAL_ENERGY_CONSUMPTION", "CLOCKS_EVENT_REASONS")
    gpus = [
        {"GPU_TEMP": 60, "GPU_TEMP_LIMIT": 70} | dict.fromkeys(fields, blank),
        {"GPU_TEMP": blank},
    ]
    assert [reading.values for reading in parse_scrape(dcgm_text(gpus), 5, None)] == [{"die": 60}]


def test_overlapping_throttle_counters_are_not_added():
    causes_ns = {"SW_THERM_SLOWDOWN": 9e9, "HW_THERM_SLOWDOWN": 2e9, "SW_POWER_CAP": 4e9}
    fields = {f"CLOCKS_EVENT_REASON_{cause}_NS": ns for cause, ns in causes_ns.items()}
    (reading,) = parse_scrape(dcgm_text([{"GPU_TEMP": 60, **fields}]), 5, None)
    assert reading.values == {"die": 60, "thermal_throttle_s": 9, "power_throttle_s": 4}


def test_mig_slices_count_their_gpu_once():
    gpu = [{"GPU_TEMP_CELSIUS": 60, "MEMORY_TEMP": 0, "POWER_USAGE": 300, "THERMAL_VIOLATION": 2e9}]
    (reading,) = parse_scrape(dcgm_text(gpu, GPU_I_ID=1) + dcgm_text(gpu, GPU_I_ID=2), 5, None)
    assert reading.values == {"die": 60, "power_w": 300, "thermal_throttle_s": 2}


@pytest.mark.parametrize("prefix", ["", "amd_", "site_"])
def test_amds_exporter(prefix):
    (gpu,) = parse_scrape(AMD.format(p=prefix), 5, None)
    assert (gpu.device.id, gpu.device.host, gpu.device.index) == ("AMD-69", "m", 0)
    assert gpu.values == {"die": 81, "memory": 72, "power_w": 540, "energy_j": 5}


def test_node_exporter():
    host, gpu = parse_scrape(NODE, 5, "ignored")
    assert (host.device.id, gpu.device.id) == ("host:box", "box/gpu0")
    zones_c = {"board/acpitz": 55, "board/acpitz.2": 71.5, "board/coretemp_Package_id_0": 66}
    assert host.values == zones_c | {"board": 71.5, "fan_rpm": 2400, "free_memory_mb": 2048}
    assert gpu.values == {"die": 61, "hotspot": 88, "power_w": 212}


def test_a_real_node_exporter_gives_what_sysfs_gives(tmp_path, open_source):
    tree = SysfsTree(tmp_path / "sys")
    zone = tree.zone("cpu", 71.5, zone_type="x86_pkg_temp")
    write(zone / "policy", "step_wise")
    tree.hwmon("k10temp", {"Tctl": 66.25})
    tree.hwmon("nvme", {"Composite": 99})
    tree.hwmon("nct6798", {"Inlet": 24, "VRM": 58}, fan1_input=2400)
    tree.amdgpu({"edge": 61, "junction": 88, "mem": 70}, power1_average=212_000_000)
    address = f"127.0.0.1:{free_port()}"
    with running(
        require_program("prometheus-node-exporter"),
        f"--web.listen-address={address}",
        f"--path.sysfs={tree.root}",
        "--collector.disable-defaults",
        "--collector.hwmon",
        "--collector.thermal_zone",
        stderr=subprocess.DEVNULL,
    ):
        exporter = open_source(f"scrape:http://{address}")
        scraped = eventually(lambda: exporter.read(5), ignoring=SourceError)
    found, local = (
        {reading.device.id: reading.values for reading in readings}
        for readings in (scraped, open_source(tree.spec).read(5))
    )
    assert found == local
    assert found["here/gpu0"] == {"die": 61, "hotspot": 88, "memory": 70, "power_w": 212}
    assert (found["host:here"]["board"], found["host:here"]["inlet"]) == (71.5, 24)


def test_labels_are_read_as_prometheus_reads_them():
    text = dcgm_text([{"GPU_TEMP": 60}], host="pod-x", node="n1", rack=r"a\"},b=\\ {")
    (family,) = text_string_to_metric_families(text)
    (reading,) = parse_scrape(text.replace("\n", "\r\n"), 5, None)
    assert reading.device.labels == (("rack", family.samples[0].labels["rack"]),)
    assert reading.device.host == "n1"


def test_a_torn_line_is_skipped_and_located():
    whole = dcgm_text([{"GPU_TEMP": 60}])
    parser = ScrapeParser()
    readings = parser.parse(f'{whole}DCGM_FI_DEV_GPU_TEMP{{gpu="1",UU{whole.splitlines()[2]}', 5)
    assert (len(readings), parser.skipped_lines) == (1, [4])


@given(st.data())
def test_no_damage_crashes_it_or_yields_an_impossible_value(data):
    text = NODE + AMD.format(p="") + dcgm_text([{"GPU_TEMP": 60, "CLOCKS_EVENT_REASONS": 4}])
    start = data.draw(st.integers(0, len(text)))
    end = data.draw(st.integers(start, start + 80))
    damaged = text[:start] + data.draw(st.text('{}",= \\\n-e9.', max_size=6)) + text[end:]
    for reading in parse_scrape(damaged, 5, None):
        assert all(is_valid(channel, value) for channel, value in reading.values.items())


def test_a_bare_address_is_scraped_at_metrics(open_source):
    text = 'DCGM_FI_DEV_GPU_TEMP{gpu="3"} 60'
    with serving(lambda request: text if request.path == "/metrics" else (404, "")) as url:
        (reading,) = open_source(f"scrape:{url}").read(5)
    assert (reading.device.id, reading.device.identity) == ("here/gpu3", "position")


@pytest.mark.parametrize(("renewal_s", "resolution_s"), [(30, 30), (5, None), (1, None)])
def test_an_exporter_that_repeats_itself_is_found_coarse(source, renewal_s, resolution_s):
    for now_s in range(10, 100, 5):
        text = dcgm_text([{"GPU_TEMP": 60, "POWER_USAGE": 300 + now_s // renewal_s}])
        (reading,) = source.accept(text, now_s)
    assert reading.resolution_s == resolution_s


def test_a_steady_temperature_alone_is_not_coarse(source):
    for now_s in range(0, 1000, 5):
        (reading,) = source.accept(dcgm_text([{"GPU_TEMP": 60 + now_s // 100}]), now_s)
        assert reading.resolution_s is None


def test_an_exporter_whose_energy_stands_still_is_hung(source):
    frozen = {"GPU_TEMP": 40, "TOTAL_ENERGY_CONSUMPTION": 1000}
    source.accept(dcgm_text([frozen]), 0)
    with pytest.raises(SourceError) as caught:
        source.accept(dcgm_text([frozen]), 700)
    assert caught.value.fault == "hung"
    assert source.accept(dcgm_text([frozen | {"TOTAL_ENERGY_CONSUMPTION": 2000}]), 705)


def test_a_gpu_whose_series_ends_is_lost_until_its_slot_is_refilled(source):
    gpu = {"GPU_TEMP": 60}
    source.accept(dcgm_text([gpu, gpu]), 0)
    source.accept(dcgm_text([gpu]), 5)
    (problem,) = source.problems
    assert problem.fault == "lost" and gpu_uuid("node-1", 1) in problem.reason
    source.accept(dcgm_text([gpu, gpu]).replace(gpu_uuid("node-1", 1), "GPU-new"), 10)
    assert not source.problems


def test_dated_samples_keep_their_time_and_come_once(source):
    def scrape(at_s, now_s):
        line = f"DCGM_FI_DEV_GPU_TEMP{{{dcgm_labels('n', 0)}}} 60 {(1_700_000_000 + at_s) * 1000}"
        readings = source.accept(line, 1_700_000_000 + now_s)
        return [(reading.time_s - 1_700_000_000, reading.resolution_s) for reading in readings]

    assert [scrape(0, 2), scrape(0, 17), scrape(30, 32)] == [[(0, None)], [], [(30, 30)]]
    with pytest.raises(SourceError, match="future"):
        scrape(9000, 40)


@given(st.data())
def test_a_remembered_layout_reads_a_changed_page_as_a_new_parser_would(data):
    gpu = {"GPU_TEMP": 60, "FB_USED": 7, "POWER_USAGE": 300}
    text = NODE + AMD.format(p="") + dcgm_text([gpu, gpu])
    lines = text.split("\n")
    places = st.sampled_from([place for place, line in enumerate(lines) if "}" in line])
    first, second = data.draw(places), data.draw(places)
    lines[first], lines[second] = lines[second], lines[first]
    place = data.draw(places)
    sample = data.draw(st.sampled_from(["71", "NaN", "0", "x", "71 1700000000000"]))
    lines[place] = f"{lines[place].rpartition(' ')[0]} {sample}"
    used, new = ScrapeParser(), ScrapeParser()
    used.parse(text, 0)
    assert used.parse("\n".join(lines), 5) == new.parse("\n".join(lines), 5)
    assert used.skipped_lines == new.skipped_lines


@pytest.mark.parametrize(
    ("fields", "wanted"),
    [
        (
            {"NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL": 5000, "NVLINK_CRC_DATA_ERROR_COUNT_TOTAL": 900},
            {"nvlink_crc": 5900},
        ),
        ({"NVLINK_CRC_DATA_ERROR_L3_TOTAL": 9}, {"nvlink_crc/3": 9}),
        (
            {"NVLINK_ERROR_DL_CRC": 3, "NVLINK_ERROR_DL_REPLAY": 2, "NVLINK_ERROR_DL_RECOVERY": 1},
            {"nvlink_crc": 3, "nvlink_replay": 2, "nvlink_recovery": 1},
        ),
        (
            {"NVLINK_COUNT_RX_ERRORS": 7, "NVLINK_COUNT_LINK_RECOVERY_EVENTS": 1},
            {"nvlink_crc": 7, "nvlink_recovery": 1},
        ),
        (
            {"GPU_UTIL_RATIO": 97, "ROW_REMAP_UNCORRECTABLE_TOTAL": 2},
            {"utilization_pct": 97, "rows_remapped_uncorrectable": 2},
        ),
        ({"XID_ERRORS": 79}, {"lost": 1}),
        ({"XID_ERRORS": 13, "POWER_USAGE": 3868}, {}),
    ],
)
def test_each_generations_fields(fields, wanted):
    (gpu,) = parse_scrape(dcgm_text([{"GPU_TEMP": 50, **fields}]), 5, None)
    assert gpu.values == {"die": 50, **wanted}
