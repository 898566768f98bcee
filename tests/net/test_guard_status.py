import json

import pytest

from thermoledger.model.devices import Device, Limits
from thermoledger.net.guard_status import NotAGuardStatus, read_status, status_document

# As the first release wrote it.
DOCUMENT = {
    "format": 1,
    "host": "spark-1",
    "state": "warning",
    "reason": "Hot.",
    "armed": True,
    "profile": "dgx-spark",
    "interval_s": 2.0,
    "age_s": 0.5,
    "device_ids": ["GPU-1"],
    "hottest_c": 91.0,
    "clock_cap_mhz": 2200,
    "readings": [
        {
            "id": "GPU-1",
            "kind": "gpu",
            "host": "spark-1",
            "index": 0,
            "name": "GB10",
            "identity": "hardware",
            "limits": {
                "max_operating_c": None,
                "slowdown_c": 95.0,
                "shutdown_c": None,
                "memory_max_c": None,
                "power_limit_w": None,
                "max_clock_mhz": 3003.0,
            },
            "labels": {"rack": "r7"},
            "age_s": 0.25,
            "resolution_s": None,
            "values": {"die": 0.0, "board": 91.0},
        }
    ],
}


def read(**changes):
    return read_status(json.dumps(DOCUMENT | changes).encode())


def test_the_released_answer_is_read_and_written_unchanged():
    status = read(from_a_later_version=[1])
    limits = Limits(slowdown_c=95, max_clock_mhz=3003)
    device = Device("GPU-1", "gpu", "spark-1", 0, "GB10", "hardware", limits, (("rack", "r7"),))
    assert (status.readings[0].device, status.fresh_for_s) == (device, 5.5)
    added = {"owed": [], "stopped_engines": [], "run_id": "", "group": None}
    added |= dict.fromkeys(("engines", "ceiling_c", "power_off"))
    written = json.loads(json.dumps(status_document(status)))
    for later in ("hotspot_max_c", "cpu_max_c"):
        assert written["readings"][0]["limits"].pop(later) is None
    assert json.dumps(written) == json.dumps(DOCUMENT | added)


@pytest.mark.parametrize("value", [None, float("nan"), float("inf"), 10**400])
def test_what_is_no_number_is_unknown(value):
    status = read(hottest_c=value, readings=[{"id": "GPU-1", "values": {"die": value}}])
    assert (status.hottest_c, status.readings[0].values) == (None, {})


@pytest.mark.parametrize(
    "changes",
    [
        {"state": None},
        {"age_s": float("nan")},
        {"armed": "false"},
        {"interval_s": True},
        {"device_ids": [[]]},
        {"readings": [3]},
        {"readings": [{"values": {}}]},
        {"readings": [{"id": "GPU-1", "limits": {"slowdown_c": "95"}}]},
    ],
)
def test_a_wrong_type_is_refused(changes):
    with pytest.raises(NotAGuardStatus):
        read(**changes)


@pytest.mark.parametrize("content", [b"", b"<html>", b"[]", b"\xff", b"[" * 100_000], ids=len)
def test_what_is_not_a_json_object_is_refused(content):
    with pytest.raises(NotAGuardStatus):
        read_status(content)
