import contextlib
import gzip
import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.logs import read, refusal
from thermoledger.logs.files import archives
from thermoledger.logs.gathering import recording
from thermoledger.model.errors import ThermoledgerError

HEADER = "timestamp, index, temperature.gpu, power.draw [W]\n"


def rows(first, stop):
    return "".join(f"2026/04/21 20:54:{s:02}.000, 0, 60, 300.00 W\n" for s in range(first, stop))


@pytest.mark.parametrize(
    "line",
    [
        "2026/04/21 20:54:10.000, 0, 9",
        "0, 99, 300.00 W",
        "2026/04/21 20:54:10.000, 0, 92026/04/21 20:54:11.000, 0, 99, 300.00 W",
        "2026/04/21 20:54:10.000, 0, 9 9 9, 300.00 W",
        "2026/04/21 20:54:10.000, x1, 99, 300.00 W",
        '2026/04/21 20:54:10.000, "0, 99, 300.00 W',
        "Unable to determine the device handle for GPU0: Unknown Error",
        "Warning: temperature too high, time to stop",
    ],
)
def test_a_torn_or_foreign_line_is_skipped_counted_and_located(save, line):
    path = save(HEADER + rows(0, 10) + line + "\n" + rows(11, 20))
    log = read(path)
    assert log.values() == [60] * 19
    assert log.notes.skipped_rows == 1
    assert log.notes.skipped[0].startswith(f"{path}:12: ")


def test_lines_are_located_across_blocks(save, small_buffers):
    path = save(
        "t,temp\n" + "".join("oops\n" if n % 90 == 89 else f"{n},50\n" for n in range(1800))
    )
    notes = read(path).notes
    assert notes.skipped_rows == 20
    assert [int(example.split(":")[1]) for example in notes.skipped] == list(range(91, 902, 90))


@pytest.mark.parametrize("text", [HEADER + rows(0, 3)[:-7], "t,temp\n0,60\n1,60\n2,6"])
def test_a_last_cell_cut_short_is_no_reading(save, text):
    log = read(save(text))
    assert (log.values(), log.notes.skipped_rows) == ([60, 60], 1)


@pytest.mark.parametrize(
    "cell", ["[N/A]", "N/A", "", "-", "[Unknown Error]", "nan", "345", "-273", "2147483634", "inf"]
)
def test_what_is_no_temperature_leaves_the_rest_of_its_row(save, cell):
    log = read(save(f"t, temp, power\n0, 60, 100\n1, {cell}, 200\n2, 62, 300\n"))
    assert log.readings["gpu0", "die"] == [(0, 60), (2, 62)]
    assert log.values("power_w") == [100, 200, 300]


def test_a_constant_zero_is_a_missing_sensor(save):
    log = read(save("t,gpu,temp,mem_temp\n0,0,60,0\n0,1,60,0\n1,0,61,0\n1,1,61,2\n"))
    assert log.channels("gpu0") == {"die"}
    assert log.values("memory", "gpu1") == [0, 2]
    assert "always 0" in log.notes.warnings[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (HEADER, "it has no rows"),
        ("t,temp\n0,[N/A]\n1,[N/A]\n", "every value is N/A"),
        ("t,temp\n0,0\n1,0\n", "always 0"),
        ("t,temp\n0,61000\n", "'61000' on line 2 are outside"),
        ("t,temperature.gpu.tlimit\n0,27\n", "is a limit or a margin"),
        ("t,power\n0,300\n", "no temperature column among 't', 'power'"),
        ("t,temp\n0,60,5\n1,61,5\n", "3 fields where 2 belong"),
        ("1777513964, 1, 39\n1777513966, 1, 51\n", "has no header"),
        ("==============NVSMI LOG==============\n", "no rows"),
        (b"PK\x03\x04", "damaged"),
        (b"\x1f\x8bnot gzip at all", "damaged"),
        pytest.param("t,temp\n0,50\n" + "9" * (2 << 20), ":3: a line may be 1 MiB", id="long"),
        pytest.param("time,temp\n0,5\n" + "temp,time\ntime,temp\n" * 200, "change", id="headers"),
        pytest.param("temp," * 5000, "4,096 columns", id="wide"),
        pytest.param('{"a":' * 40 + "1" + "}" * 40, "nested", id="deep"),
        pytest.param(random.Random(1).randbytes(9000), "temperature", id="binary"),
    ],
)
def test_refusals_name_the_file_and_the_cause(save, content, cause):
    path = save(content)
    message = refusal(path)
    assert message.startswith(str(path))
    assert cause in message
    assert message.isprintable()


def test_missing_file_and_folder(tmp_path):
    assert "No such file" in refusal(tmp_path / "absent.csv")
    assert "directory" in refusal(tmp_path)


def test_a_compression_bomb_is_refused(save, monkeypatch):
    monkeypatch.setattr(archives, "FREELY_UNPACKED_BYTES", 1 << 20)
    bomb = gzip.compress(b"t,temp\n" + b"0,50\n" * (1 << 20))
    assert "200 times its size" in refusal(save(bomb))


def test_compressed_data_that_is_cut_short_keeps_its_start(save):
    packed = gzip.compress(("t,temp,x\n" + "".join(f"{n},50,1\n" for n in range(9000))).encode())
    log = read(save(packed[: len(packed) // 2]))
    assert 3000 < len(log.values()) < 6000
    assert "cut short" in log.notes.warnings[0]


def test_too_many_devices(save, monkeypatch):
    monkeypatch.setattr(recording, "MAX_DEVICES", 5)
    text = "t,gpu,temp\n" + "".join(f"0,{gpu},50\n" for gpu in range(6))
    assert "more than 5 devices" in refusal(save(text))


SAMPLES = [
    HEADER + rows(0, 4),
    "time;gpu;metric;value\n21.04.2026 20:54;0;temp;60,5\n21.04.2026 20:55;0;power;99\n",
    "#Time gpu pwr gtemp\n#HH:MM:SS Idx W C\n20:54:20 0 70 42\n20:54:21 0 70 43\n",
    '{"t":0,"gpus":[{"temp":50}]}\n{"t":1,"gpus":[{"temp":51}]}\n',
    '[\n{\n"t": 0,\n"temp": 50\n}\n]\n',
    'DCGM_FI_DEV_GPU_TEMP{gpu="0",UUID="GPU-1"} 50 1776804860000\n',
    "<nvidia_smi_log><timestamp>Tue Apr 21 20:54:20 2026</timestamp>\n"
    "<gpu><temperature><gpu_temp>50 C</gpu_temp></temperature></gpu>",
]
JUNK = [
    "",
    "\n",
    ",",
    '"',
    " ",
    "#",
    "9",
    "e99",
    "-",
    ":",
    "²",
    "\\ud800",
    "{",
    "[",
    "\x1f",
    "1" * 30,
]


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(SAMPLES),
    st.lists(st.tuples(st.integers(0, 250), st.integers(0, 9), st.sampled_from(JUNK)), max_size=4),
)
def test_damage_gives_valid_readings_or_a_refusal(save, text, edits):
    for place, length, junk in edits:
        place %= len(text) + 1
        text = text[:place] + junk + text[place + length :]
    with contextlib.suppress(ThermoledgerError):
        assert read(save(text)).readings
