import pytest

from thermoledger.model.devices import Limits, gpu_device, host_device
from thermoledger.model.names import Names, UnknownDeviceError
from thermoledger.model.sensors import limit_c, main_sensor
from thermoledger.model.words import device_label, duration

NODE = [gpu_device(uuid=f"GPU-a{n}f00000-1", host="node-1.lab", index=n) for n in range(4)]
REPLACED = gpu_device(uuid="GPU-0ld", host="node-1.lab", index=3)
SPARK, BOARD = gpu_device(uuid="GPU-5park", host="spark", index=0), host_device("spark")
LOOSE = gpu_device(uuid="GPU-bbbbbbbb-cccc")
NAMES = Names([*NODE, SPARK, BOARD, LOOSE, REPLACED])


@pytest.mark.parametrize("device", [*NODE, SPARK, BOARD, LOOSE])
def test_a_label_leads_back_to_its_device(device):
    assert NAMES.one(device_label(device)) == NAMES.one(device.id) == device


@pytest.mark.parametrize("name", ["node-1.lab/gpu3", "node-1.lab:3", "Node-1/GPU3", "GPU-a3", "3"])
def test_a_slot_stands_for_the_gpu_that_is_in_it_now(name):
    assert NAMES.gpus(name) == [NODE[3]]
    assert NAMES.one(REPLACED.id) == REPLACED


def test_a_host_stands_for_its_gpus():
    assert NAMES.gpus("node-1") == NAMES.exact_gpus("node-1.lab") == NODE
    assert NAMES.one_gpu("spark") == NAMES.one_gpu("host:spark") == SPARK
    with pytest.raises(UnknownDeviceError, match=r"has 4 GPUs; name one: node-1\.lab/gpu0"):
        NAMES.one_gpu("node-1")


def test_settings_take_no_abbreviation():
    assert [NAMES.exact_gpus(name) for name in ("GPU-a3", "3", "")] == [[], [], []]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("ndoe-1.lab/gpu2", "nearest names are node-1.lab/gpu2"),
        ("sprak", "nearest names are spark"),
        ("GPU-5prak", "nearest names are GPU-5park"),
        ("0", "fits 2 devices: node-1.lab/gpu0, spark/gpu0"),
        ("?" * 100_000, "known names are GPU-bbbbbbbb, node-1.lab/gpu0"),
    ],
    ids=range(5),
)
def test_a_name_that_fits_none_or_several_gets_those_that_would_do(name, words):
    with pytest.raises(UnknownDeviceError) as refusal:
        NAMES.one(name)
    assert words in str(refusal.value)


def test_the_limit_is_the_lowest_believable_one():
    stated = [Limits(90, 88), Limits(None, 92), Limits(0, 255), Limits(-3, 85), Limits()]
    assert [limit_c("die", limits) for limits in stated] == [88, 92, 87, 85, 87]
    assert limit_c("memory", Limits(83, memory_max_c=105)) == 105


def test_a_hosts_main_sensor_is_its_board():
    assert main_sensor({"inlet", "board"}) == "board"
    assert main_sensor({"board", "die"}) == "die"
    assert main_sensor({"power_w"}) is None


def test_durations():
    written = [duration(seconds) for seconds in (0, 0.2, 119, 600, 9000, 8 * 86400)]
    assert written == ["0 s", "under 1 s", "119 s", "10 min", "2.5 h", "8 d"]
