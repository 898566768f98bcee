import json
import ssl
from datetime import datetime

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st

from tests.support.components import real_data
from tests.support.exporter import serving
from thermoledger.sources.base import SourceError
from thermoledger.sources.redfish import parse_document
from thermoledger.sources.redfish import source as redfish
from thermoledger.sources.validation import is_valid

UUID = "11111111-2222-3333-4444-555555555555"
GPU_SENSORS = "/Chassis/HGX_GPU_SXM_1/Sensors"
PROCESSOR = "/Systems/HGX/Processors/GPU_SXM_1"


def link(path):
    return {"@odata.id": f"/redfish/v1{path}"}


def sensor(name, reading, **more):
    return {"Name": name, "Reading": reading, "ReadingUnits": "Cel", **more}


def bmc_documents():
    """An HGX with a sensor a document, in a chassis with a coolant connector."""
    sensors = [
        sensor("HGX_GPU_SXM_1_TEMP_0", 61.5),
        sensor("HGX_GPU_SXM_1_Spare", 90, ReadingBasis="Headroom"),
        sensor("HGX_GPU_SXM_1_DRAM_0_Temp_0", 70),
        sensor("HGX_GPU_SXM_1_Core", 80, PhysicalContext="VoltageRegulator"),
        sensor("HGX_GPU_SXM_1_Power_0", 650, ReadingUnits="W"),
        sensor("HGX_GPU_SXM_1_Voltage_0", 99, ReadingUnits="V"),
    ]
    temperatures = [{"Name": "Front", "ReadingCelsius": 24, "PhysicalContext": "Intake"}]
    return {
        "": {"Chassis": link("/Chassis")},
        "/Chassis": {"Members": [link("/Chassis/1"), link("/Chassis/HGX_GPU_SXM_1"), link("/x")]},
        "/Chassis/1": {"Thermal": link("/Chassis/1/Thermal"), "ThermalSubsystem": link("/sub")},
        "/Chassis/1/Thermal": {"Temperatures": temperatures},
        "/sub": {"CoolantConnectors": link("/sub/connectors")},
        "/sub/connectors": {"Members": [link("/sub/connectors/A")]},
        "/sub/connectors/A": {"Id": "A", "SupplyTemperatureCelsius": {"Reading": 31}},
        "/Chassis/HGX_GPU_SXM_1": {"Sensors": link(GPU_SENSORS)},
        GPU_SENSORS: {"Members": [link(f"{GPU_SENSORS}/{n}") for n in range(len(sensors))]},
        **{f"{GPU_SENSORS}/{number}": one for number, one in enumerate(sensors)},
        "/Systems": {"Members": [link("/Systems/HGX")]},
        "/Systems/HGX": {"Processors": link("/Systems/HGX/Processors")},
        "/Systems/HGX/Processors": {"Members": [link(PROCESSOR)]},
        PROCESSOR: {"UUID": UUID, "Manufacturer": "NVIDIA", "Model": "H100 80GB HBM3"},
    }


class Bmc:
    def __init__(self, documents=None, login=None):
        self.documents, self.login, self.asked = documents or bmc_documents(), login, []

    def __call__(self, request):
        path = request.path.removeprefix("/redfish/v1")
        self.asked.append(path)
        if self.login and request.headers["Authorization"] != self.login:
            return 401, ""
        return self.documents.get(path, (404, ""))


def real(name):
    return json.loads(real_data(f"redfish/{name}.json").read_text())


def test_a_dgx_h100s_thermal_document():
    host, *gpus = parse_document(real("dgx-h100-thermal"), 5, "dgx")
    dies_c, memories_c = (27, 31, 33, 36, 29, 31, 31, 31), (35, 40, 41, 43, 37, 39, 41, 38)
    assert [gpu.device.id for gpu in gpus] == [f"dgx/gpu{index}" for index in range(8)]
    assert [gpu.values for gpu in gpus] == [
        {"die": die_c, "memory": memory_c}
        for die_c, memory_c in zip(dies_c, memories_c, strict=True)
    ]
    # Every sensor there claims to be an intake, a 59 °C retimer included.
    assert (host.values["inlet/TEMP_AMBIENT"], host.values["inlet"]) == (22, 22)
    assert host.values["vrm"] == 46


def test_a_dgx_h100s_thermal_metrics():
    host, *gpus = parse_document(real("dgx-h100-cpuboard-thermalmetrics"), 5, "dgx")
    assert [gpu.values["die"] for gpu in gpus] == [27, 31, 33, 36, 29, 31, 31, 31]
    assert host.values["inlet"] == 22


def test_a_gb200s_metric_report():
    host, *gpus = parse_document(real("gb200-hgx-metricreport"), 5, "tray")
    assert gpus[0].values == {"die": 36.46875, "memory": 39, "power_w": 159.013}
    assert [gpu.values["die"] for gpu in gpus[1:]] == [36.84375, 37.78125, 37.625]
    assert gpus[0].time_s == pytest.approx(
        datetime.fromisoformat("2025-01-06T22:56:02Z").timestamp(), abs=2
    )
    assert host.values["inlet"] == 39.25


@pytest.mark.parametrize(
    ("name", "context", "wanted"),
    [
        ("System Board GPU2 Temp", "SystemBoard", ["die"]),
        ("GPU1 HBM Temp", "", ["memory"]),
        ("Loop A", "LiquidInlet", ["coolant/Loop_A", "coolant"]),
        ("Coolant Return", "", []),
        ("PSU1 Inlet", "Intake", []),
        ("38-PCI 5-I/O module", "SystemBoard", []),
        ("GPU Temp", "GPU", ["die/GPU_Temp", "die"]),
        ("HBM Temp", "SystemBoard", ["memory/HBM_Temp", "memory"]),
        ("GPU1 Margin", "GPU", []),
    ],
)
def test_other_makers_names(name, context, wanted):
    readings = parse_document(sensor(name, 50, PhysicalContext=context), 5, None)
    assert [channel for reading in readings for channel in reading.values] == wanted


def test_the_inlet_is_the_air_before_it_has_passed_anything_warm():
    named_c = {"01-Inlet Ambient": 20, "15-Board Inlet": 30, "GPU Inlet Temp": 34}
    sensors = [{"Name": name, "ReadingCelsius": value_c} for name, value_c in named_c.items()]
    (host,) = parse_document({"Temperatures": sensors}, 5, "n1")
    assert host.values["inlet"] == 20


@pytest.mark.parametrize("expanded", [False, True])
def test_a_collection_in_pages_is_read_whole(open_source, expanded):
    documents = bmc_documents()
    members = documents[GPU_SENSORS]["Members"]
    if expanded:
        members = [documents[f"{GPU_SENSORS}/{n}"] for n in range(len(members))]
    rest = f"{GPU_SENSORS}?$skip=2"
    paged = {"Members@odata.nextLink": f"/redfish/v1{rest}"}
    documents[GPU_SENSORS] = {"Members": members[:2], **paged}
    documents[rest] = {"Members": members[2:], **paged}  # a last page that points to itself
    with serving(Bmc(documents)) as url:
        start = f"{url}/redfish/v1{GPU_SENSORS}" if expanded else url
        gpu = open_source(f"redfish:{start}").read(0)[-1]
    assert gpu.values == {"die": 61.5, "memory": 70, "vrm": 80, "power_w": 650}


KEYS = st.sampled_from(
    ["Temperatures", "MetricValues", "Members", "Name", "ReadingCelsius", "Status", "State",
     "MetricProperty", "MetricValue", "Timestamp", "Reading", "ReadingUnits", "Fans"]
)  # fmt: skip
LEAVES = st.none() | st.floats() | st.integers() | st.sampled_from(["GPU1 Temp", "Cel", "nan"])


@given(st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner)))
def test_any_json_gives_only_valid_readings(document):
    for reading in parse_document(document, 5, None):
        assert all(is_valid(channel, value) for channel, value in reading.values.items())


def test_a_bmc_is_walked_once_and_then_polled_over_tls(tmp_path, open_source):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    (tmp_path / "password").write_text("b\n")
    bmc = Bmc(login="Basic YTpi")
    with serving(bmc, tls_context=context) as url:
        with pytest.raises(SourceError, match=r"not trusted.*ca_file"):
            open_source(f"redfish:{url}").read(0)
        endpoint = f'url="{url}"\nusername="a"\npassword_file="{tmp_path}/password"\nhost="n1"'
        source = open_source(
            f"redfish:{url}", f'[[sources.endpoints]]\n{endpoint}\nca_file="{tmp_path}/ca.pem"'
        )
        source.read(0)
        bmc.asked.clear()
        host, gpu = source.read(5)
    assert (host.device.id, host.values["inlet"], host.values["coolant"]) == ("host:n1", 24, 31)
    assert (gpu.device.id, gpu.device.name) == (f"GPU-{UUID}", "NVIDIA H100 80GB HBM3")
    assert gpu.values == {"die": 61.5, "memory": 70, "vrm": 80, "power_w": 650}
    assert len(bmc.asked) == 6


def test_a_wrong_password_is_not_tried_until_the_account_locks(open_source):
    bmc = Bmc(login="other")
    with serving(bmc) as url:
        source = open_source("redfish:" + url.replace("//", "//a:b@"))
        for now_s in (0, 5, 10, 301):
            with pytest.raises(SourceError) as caught:
                source.read(now_s)
            assert caught.value.fault == "forbidden"
    assert len(bmc.asked) == 2


def test_a_link_to_another_server_is_not_followed(open_source):
    other, documents = Bmc(), bmc_documents()
    with serving(other) as elsewhere, serving(Bmc(documents)) as url:
        for target in (elsewhere, elsewhere.replace("http://", "@")):
            documents["/Chassis"]["Members"].append({"@odata.id": f"{target}/redfish/v1/Chassis/1"})
        assert open_source(f"redfish:{url}").read(0)
    assert not other.asked


def test_a_slow_walk_goes_on_over_several_reads(open_source, monkeypatch):
    bmc = Bmc()
    monkeypatch.setattr(
        redfish, "time", type("Clock", (), {"monotonic": lambda: 3 * len(bmc.asked)})
    )
    with serving(bmc) as url:
        source = open_source(f"redfish:{url}")
        counts = [len(source.read(now_s)) for now_s in range(10)]
    assert counts[0] == 0 and counts[-1] == 2
    assert bmc.asked.count("/Chassis") == 1


def test_a_swapped_gpu_gets_its_own_history(open_source):
    bmc = Bmc()
    with serving(bmc) as url:
        source = open_source(f"redfish:{url}")
        source.read(0)
        powered_off = {path: {} for path in bmc.documents if path.startswith(f"{GPU_SENSORS}/")}
        bmc.documents |= powered_off
        assert len(source.read(5)) == 1 and source.problems[0].fault == "lost"
        bmc.documents = bmc_documents()
        bmc.documents[PROCESSOR]["UUID"] = UUID.replace("1", "9")
        assert source.read(10)[1].device.id.startswith("GPU-99999999")


def test_a_gpu_that_was_off_at_the_first_walk_is_found_later(open_source):
    bmc = Bmc(bmc_documents() | {GPU_SENSORS: {"Members": []}})
    with serving(bmc) as url:
        source = open_source(f"redfish:{url}")
        assert len(source.read(0)) == 1
        bmc.documents = bmc_documents()
        assert len(source.read(3600)) == 2


def test_values_that_the_bmc_calls_stale_stop_counting(open_source):
    with serving(Bmc({"/report": real("gb200-hgx-metricreport")})) as url:
        source = open_source(f"redfish:{url}/redfish/v1/report")
        fresh = source.read(1000)
        with pytest.raises(SourceError, match="no longer renews"):
            source.read(1100)
    assert [reading.time_s >= 1000 for reading in fresh] == [True] * 5
