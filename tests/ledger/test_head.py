"""The head gives the offline query's figures, whatever happens around it."""

import csv
import math
from collections import defaultdict
from datetime import datetime

import msgspec
import numpy as np
import pytest

from tests.support.components import real_data
from tests.support.exporter import dcgm_labels, serving
from tests.support.figures import finding
from tests.support.series import wandering
from thermoledger import api
from thermoledger.control.triage import LEVELS, Signs, level_of, stacked_signs, worst_first
from thermoledger.diagnosis.fleet import DeviceDiagnosis
from thermoledger.diagnosis.kinds import KINDS
from thermoledger.ledger.head.checkpoint_file import CHECKPOINT_FILE
from thermoledger.ledger.head.head import Head
from thermoledger.ledger.ledger import open_ledger
from thermoledger.ledger.queries.status import device_status
from thermoledger.ledger.recording.recorder import Recorder
from thermoledger.ledger.settings import LedgerSettings
from thermoledger.live import window
from thermoledger.live.totals import COUNTED
from thermoledger.model.devices import Limits, gpu_device, host_device
from thermoledger.model.readings import Reading
from thermoledger.model.series import Series, Track
from thermoledger.model.settings import SettingsFile
from thermoledger.model.topology import Position
from thermoledger.sources.registry import open_sources

START_S = 1_790_002_500.0  # five minutes before an hour ends
GPUS = [gpu_device(uuid=f"GPU-{n}", host="node-1", index=n) for n in range(2)]
DEVICES = [*GPUS, host_device("node-1")]


class Server:
    """The parts of a server that hold state, on a clock that the test sets."""

    def __init__(self, state_dir, now_s, **settings):
        self.now_s = now_s
        self.ledger = open_ledger(state_dir, LedgerSettings(**settings))
        self.recorder = Recorder(self.ledger)
        self.head = Head(self.ledger, now_s, state_dir)
        self.recorder.listeners.append(lambda batches: self.head.add(batches, self.now_s))
        self.recorder.replay(self.head.progress.journal)
        self.head.compare_with_store()

    def step(self, now_s):
        """Returns how many anchors it took."""
        self.now_s = now_s
        self.recorder.flush()
        self.head.follow_revisions()
        self.head.advance(now_s)
        count = self.head.urgent_count()
        self.head.anchor_urgent()
        return count

    def save(self):
        self.head.save(self.recorder.positions)

    def read(self, device, time_s, **values):
        self.recorder.record("test", [Reading(device, time_s, values)], 5.0)


class Plant:
    """Readings with jitter, gaps, counter resets, and channels that come and go."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.due_s = dict.fromkeys(DEVICES, START_S)
        self.state = {device: np.array([74.0, 0.0, 0.0, 0.0]) for device in DEVICES}

    def until(self, end_s):
        random = self.random
        for device in DEVICES:
            while (time_s := round(self.due_s[device], 3)) <= end_s:
                usual = random.random() > 0.02
                self.due_s[device] += (
                    random.uniform(3, 7) if usual else random.choice([60, 61, 400])
                )
                yield device, time_s, self._values(device)

    def _values(self, device):
        random, state = self.random, self.state[device]
        state += [random.normal(0, 4) + (75 - state[0]) / 5, 1500, *random.poisson(0.2, 2)]
        state[1:] *= random.random(3) > 0.01
        die_c, energy_j, errors, others = state.round(1).tolist()
        if device.kind == "host":
            return {"board": die_c + 10, "board/cpu": die_c + 10, "inlet": 25.0}
        values = {"die": die_c, "memory": die_c + 9, "power_w": 4 * die_c, "sm_clock_mhz": 1900.0}
        values |= {"thermal_throttle": float(die_c > 80), "nvlink_crc/0": errors}
        values |= {"nvlink_crc/1": others, "ecc_corrected": 0.0}
        if device.index:
            values |= {"energy_j": energy_j, "nvlink_crc": errors + others}
        return {name: value for name, value in values.items() if random.random() > 0.03}


def flat(period, *, counted):
    figures = msgspec.to_builtins(period)
    left_out = () if counted else (*COUNTED, "cycles_by_range_k")
    found = {}
    for sensor, own in figures.pop("sensors").items():
        for name, value in own.items():
            if name not in left_out:
                parts = value if isinstance(value, dict) else {"": value}
                found |= {f"{sensor} {name} {key}": part for key, part in parts.items()}
    return found | figures.pop("errors") | figures


def agree(ours, theirs):
    if ours is None or theirs is None:
        return ours is theirs
    return math.isclose(ours, theirs, rel_tol=1e-6, abs_tol=2e-6)


def assert_equal_to_offline(server, *, counted=False):
    everything = server.head.all_figures(server.now_s)
    assert {each.device.id for each in everything} == {k.device.id for k in server.ledger.devices()}
    for ours in everything:
        assert ours.present.figures_at_s == server.now_s
        assert server.head.figures(ours.device.id, server.now_s) == ours
        theirs = device_status(server.ledger, ours.device.id, server.now_s)
        for period in ("period", "lifetime"):
            wanted = flat(getattr(theirs, period), counted=counted)
            got = flat(getattr(ours, period), counted=counted)
            assert got.keys() == wanted.keys()
            assert {n: (got[n], v) for n, v in wanted.items() if not agree(got[n], v)} == {}
            assert list(getattr(ours, period).sensors) == list(getattr(theirs, period).sensors)
        assert ours.now == theirs.now
        assert ours.present.first_seen_s == theirs.present.first_seen_s
        assert ours.present.last_seen_s == theirs.present.last_seen_s
    assert_triage_agrees(server)


def assert_triage_agrees(server):
    records, fleet = server.head.all_figures(server.now_s), server.head.triage(server.now_s)
    rows = [fleet.columns.rows[each.device.id] for each in records]
    for name, ours, theirs in zip(Signs._fields, fleet.signs, stacked_signs(records), strict=True):
        np.testing.assert_array_equal(ours[rows], theirs, name)
    assert [LEVELS[rank] for rank in fleet.levels[rows]] == list(map(level_of, records))
    assert fleet.ids(fleet.worst_first) == [each.device.id for each in worst_first(records)]
    return set(map(level_of, records))


@pytest.mark.parametrize("seed", range(4))
def test_it_equals_the_offline_query_through_imports_restarts_and_new_thresholds(
    tmp_path, monkeypatch, seed
):
    random, plant = np.random.default_rng([seed, 1]), Plant(seed)
    step_s = int(random.choice([1, 4, 16]))
    monkeypatch.setattr(window, "STEPS_MS", (1000 * step_s,))
    settings = {"window_hours": float(random.choice([0.02, 0.1, 0.3]))}
    server, warm_starts = Server(tmp_path, START_S, **settings), 0
    for _ in range(70):
        now_s = server.now_s + step_s * int(random.integers(1, 2 + 40 // step_s))
        for device, time_s, values in plant.until(now_s):
            server.read(device, time_s, **values)
        server.step(now_s)
        assert_equal_to_offline(server)
        happening = random.choice(12)
        if happening == 0:
            server.recorder.fold(before_trim=server.save)
        elif happening == 1:
            server.head.anchor_routine()
        elif happening == 2:
            with open_ledger(tmp_path, server.ledger.settings) as other_process:
                device = random.choice([*GPUS, gpu_device(uuid="GPU-imported")])
                time_s = (START_S - random.uniform(100, 900) + np.arange(0, 90, 5)).round(3)
                track = Track(time_s, random.integers(60, 95, len(time_s)).astype(float), 5.0)
                other_process.add(Series(device, {"die": track}))
        elif happening == 3:
            if random.random() < 0.3:
                settings["thresholds"] = {"die": float(random.choice([70, 75, 78.5]))}
            server.ledger.close()  # as after kill -9: nothing more is saved
            server = Server(tmp_path, now_s, **settings)
            warm_starts += server.head.is_warm
    assert warm_starts
    server.ledger.close()
    (tmp_path / CHECKPOINT_FILE).unlink()
    server = Server(tmp_path, server.now_s, **settings)
    server.step(server.now_s)
    assert_equal_to_offline(server, counted=True)


@pytest.mark.parametrize("seed", range(3))
def test_columns_and_records_give_the_same_verdicts_and_order(tmp_path, seed):
    """GPUs join, heat up, throttle, fall silent, lose their source and are retired."""
    random, levels = np.random.default_rng(seed), set()
    server = Server(tmp_path, START_S, window_hours=0.1, thresholds={"die": 70.0})
    limits = [Limits(), Limits(max_operating_c=83), Limits(slowdown_c=95, memory_max_c=90)]
    devices = [gpu_device(host=f"n{n}", index=0, limits=limits[n % 3]) for n in range(20)]
    devices += [host_device(f"n{n}") for n in range(4)]
    from_s, for_s = START_S + random.uniform(0, 500, 24), random.uniform(5, 900, 24)
    usual_c = random.uniform(50, 92, 24)
    while server.now_s < START_S + 1200:
        server.now_s += 20
        for row in np.flatnonzero((from_s < server.now_s) & (server.now_s < from_s + for_s)):
            heat_c = round(usual_c[row] + random.normal(0, 3))
            values = {"die": heat_c, "memory": heat_c + 6, "thermal_throttle": float(heat_c > 90)}
            if row >= 20:
                values = {"board": heat_c + 8, "board/cpu": heat_c + 8, "inlet": 25.0}
            server.read(devices[row], server.now_s, **values if row else {"power_w": 90.0})
        server.recorder.flush()
        server.head.lost_since_s = {d.id: server.now_s for d in devices if random.random() < 0.1}
        server.head.diagnosis = {
            device.id: DeviceDiagnosis(
                position=Position(),
                findings=[finding(random.choice(KINDS))] if random.random() < 0.2 else [],
                retired=random.random() < 0.2,
            )
            for device in devices[:17]
        }
        levels |= assert_triage_agrees(server)  # before the window has heard of the newcomers
        server.step(server.now_s)
        levels |= assert_triage_agrees(server)
    assert levels == set(LEVELS)


def hot_server(state_dir):
    server = Server(state_dir, START_S, window_hours=0.1)
    for second in range(0, 600, 5):
        server.read(GPUS[0], START_S + second, die=80.0 if second < 300 else 60.0)
    server.step(START_S + 595)
    return server


def debt_s(server):
    return round(60 * server.head.figures("GPU-0", server.now_s).period.debt_minutes, 3)


def test_the_window_slides_without_reading_the_store(tmp_path):
    server = hot_server(tmp_path)
    assert debt_s(server) == 65
    server.read(GPUS[0], START_S + 600, die=90.0)
    server.read(GPUS[0], START_S + 605, die=60.0)
    assert server.step(START_S + 625) == 0
    assert debt_s(server) == 65 - 30 + 5


def test_a_warm_start_reads_no_history(tmp_path):
    server = hot_server(tmp_path)
    server.recorder.fold(before_trim=server.save)
    server.read(GPUS[0], START_S + 600, die=90.0)
    server.read(GPUS[0], START_S + 605, die=60.0)
    server.recorder.flush()
    restarted = Server(tmp_path, START_S + 610, window_hours=0.1)
    assert restarted.step(START_S + 610) == 0
    assert debt_s(restarted) == 65 - 15 + 5


@pytest.mark.parametrize("place", [0.0, 0.1, 0.5, 0.9, 0.999])
def test_a_damaged_checkpoint_is_ignored(tmp_path, place):
    hot_server(tmp_path).save()
    content = bytearray((tmp_path / CHECKPOINT_FILE).read_bytes())
    content[int(place * len(content))] ^= 0x10
    for damaged in (content, content[: int(0.9 * place * len(content))]):
        (tmp_path / CHECKPOINT_FILE).write_bytes(damaged)
        server = Server(tmp_path, START_S + 595, window_hours=0.1)
        assert not server.head.is_warm
        server.step(START_S + 595)
        assert debt_s(server) == 65


def test_a_checkpoint_does_not_outlive_its_ledger(tmp_path):
    server = hot_server(tmp_path)
    server.save()
    server.ledger.close()
    for path in tmp_path.glob("ledger.sqlite3*"):
        path.unlink()
    server = Server(tmp_path, START_S + 600, window_hours=0.1)
    server.step(START_S + 600)
    assert server.head.all_figures(server.now_s) == []


def test_channels_stamped_a_millisecond_apart_are_all_present(tmp_path):
    server = Server(tmp_path, START_S)
    server.read(GPUS[0], START_S, die=86.0)
    server.read(GPUS[0], START_S + 0.001, power_w=300.0)
    server.recorder.seal()
    figures = server.head.figures("GPU-0", START_S + 1)
    assert figures.now == {"die": 86.0, "power_w": 300.0}
    assert not figures.assessed
    assert figures.period.sensors == device_status(server.ledger, "GPU-0", START_S).period.sensors
    assert server.head.columns(START_S + 1).present("die").tolist() == [86.0]


def test_a_lost_source_ends_the_present_until_another_reading_comes(tmp_path):
    server = hot_server(tmp_path)
    server.head.lost_since_s = {"GPU-0": START_S + 596}
    figures = server.head.figures("GPU-0", START_S + 597)
    assert (figures.now, figures.present.last) == ({}, {"die": 60.0})
    assert np.isnan(server.head.columns(START_S + 597).present("die")).all()
    server.read(GPUS[0], START_S + 600, die=61.0)
    server.recorder.seal()
    assert server.head.figures("GPU-0", START_S + 600).now == {"die": 61.0}


def test_the_present_follows_a_clock_that_steps_back(tmp_path):
    server = hot_server(tmp_path)
    server.step(START_S - 3000)
    assert server.head.figures("GPU-0", server.now_s).now == {}
    server.read(GPUS[0], START_S - 2999, die=95.0)
    server.step(START_S - 2998)
    assert server.head.figures("GPU-0", server.now_s).now == {"die": 95.0}


def test_a_real_log_replayed_through_an_exporter_gives_the_files_figures(tmp_path):
    path = real_data("nvidia-smi-csv/h100x8-training-33min.csv")
    by_gpu = defaultdict(list)
    with path.open() as file:
        for stamp, index, die_c, _, power, *_ in list(csv.reader(file, skipinitialspace=True))[1:]:
            time_s = datetime.strptime(stamp, "%Y/%m/%d %H:%M:%S.%f").timestamp()
            by_gpu[int(index)].append((round(1000 * time_s), die_c, power.split()[0]))

    def page(_):
        return "".join(
            f"DCGM_FI_DEV_{name}{{{dcgm_labels('node-1', index)}}} {value} {time_ms}\n"
            for index, (time_ms, *values) in enumerate(rows)
            for name, value in zip(("GPU_TEMP", "POWER_USAGE"), values, strict=True)
        )

    server = Server(tmp_path, by_gpu[0][0][0] / 1000, thresholds={"die": 55})
    with serving(page) as url:
        (source,) = open_sources([f"scrape:{url}"], SettingsFile())
        for number, rows in enumerate(zip(*by_gpu.values(), strict=True)):
            now_s = rows[-1][0] / 1000 + 0.1
            server.recorder.record(source.name, source.read(now_s), 1.0)
            if number % 10 == 0:
                server.step(now_s)
            if number % 600 == 0:
                server.recorder.fold()
    wanted = {gpu["index"]: gpu for gpu in api.report(path, threshold_c=55)["devices"]}
    assert max(gpu["debt_minutes"] for gpu in wanted.values()) > 10
    server.step(now_s + 2)
    for counted in (False, True):
        served = server.head.all_figures(server.now_s)
        assert len(served) == 8
        for gpu in served:
            file = msgspec.convert(wanted[gpu.device.index], type(gpu.period))
            got, right = flat(gpu.period, counted=counted), flat(file, counted=counted)
            right["resolution_s"] = 1.0  # a live source's is its stated interval
            assert {n: (got[n], v) for n, v in right.items() if not agree(got[n], v)} == {}
        # Cycles are counted with each new anchor.
        for _ in range(2):
            server.step(server.now_s + 2)
            server.head.anchor_routine()
        server.step(server.now_s + 1)


def test_a_days_window_slides_over_stored_hours(tmp_path, monkeypatch):
    monkeypatch.setattr(window, "STEPS_MS", (48_000,))
    with open_ledger(tmp_path) as ledger:
        ledger.add(wandering(26, start_s=START_S - 26 * 3600, device=GPUS[0]))
    server = Server(tmp_path, START_S)
    assert server.step(START_S) == 1
    for steps in (1, 7, 30, 48):
        assert server.step(START_S + 48 * steps) == 0
        assert_equal_to_offline(server)
    assert server.step(START_S + 48 * 49) == 1
    assert_equal_to_offline(server, counted=True)
