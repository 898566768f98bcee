import threading
import time

from thermoledger.control.placement.settings import PlacementSettings
from thermoledger.ledger.ledger import open_ledger
from thermoledger.ledger.recording.recorder import Recorder
from thermoledger.model.devices import gpu_device
from thermoledger.model.readings import Reading
from thermoledger.server.state.fleet import Fleet
from thermoledger.server.state.placement_board import PlacementBoard


def read(recorder, numbers):
    for ago_s in (6, 0):
        gpus = [gpu_device(uuid=f"GPU-{n:03}", host=f"n{n}", index=0) for n in numbers]
        recorder.record("test", [Reading(g, time.time() - ago_s, {"die": 80.0}) for g in gpus], 6)


def test_a_gpu_is_ranked_by_its_present_until_its_history_has_been_read(tmp_path):
    def heat():
        return PlacementBoard(fleet, PlacementSettings()).heat().entries()

    with open_ledger(tmp_path) as ledger:
        recorder = Recorder(ledger)
        fleet = Fleet(ledger, recorder)
        read(recorder, range(100))
        assert [each.temperature_c for each in heat()] == [80] * 100
        assert [each.debt_minutes for each in heat()] == [None] * 100
        fleet.head.advance(time.time() + 1)
        fleet.keep_current(threading.Event())
        assert [round(each.debt_minutes, 1) for each in heat()] == [0.1] * 100
