"""Everything that can happen to a ledger, in a random order, beside a dictionary of readings."""

import random
from dataclasses import replace

import pytest

from tests.ledger.figures import lifetime, like_one_pass
from tests.support.damage import flip_a_bit
from tests.support.series import GPU, MIDNIGHT_S, series_of
from thermoledger.ledger.correction.forgetting import forget
from thermoledger.ledger.correction.repairing import find_damage, repair
from thermoledger.ledger.diagnosis.days import stored_observations
from thermoledger.ledger.recording.importing import import_series
from thermoledger.ledger.recording.recorder import Recorder
from thermoledger.model.readings import Reading
from thermoledger.store import schema
from thermoledger.store.blocks import DAY_S, HOUR_S, MONTH_S, block_start_s

STEP_S = 60
# Three days, across the end of one of the store's months.
START_S = block_start_s(MIDNIGHT_S, MONTH_S) - 36 * HOUR_S
END_S = START_S + 3 * DAY_S
GPUS = GPU, replace(GPU, id="GPU-b", index=1)


def as_series(device, readings):
    times_s = sorted(readings)
    die_c = [readings[time_s] for time_s in times_s]
    return series_of(times_s, STEP_S, device, die=die_c, power_w=[6 * c for c in die_c])


class World:
    """A server, the commands beside it, and the model: what each GPU's readings should be."""

    def __init__(self, open_ledger, seed):
        self.random = random.Random(seed)
        self.stored = {gpu: {} for gpu in GPUS}
        self.journalled = []  # for each row, its position and its (gpu, time, temperature)s
        self.commands = open_ledger()
        self._open_ledger = open_ledger
        self.clock_s = START_S + DAY_S
        self.server = None
        self.crash()

    def period(self, longest_s):
        start_s = self.random.randrange(START_S, END_S, self.random.choice([STEP_S, HOUR_S]))
        return start_s, start_s + self.random.randrange(STEP_S, longest_s, STEP_S)

    def import_log(self, replacing=False):
        gpu, times_s = self.random.choice(GPUS), range(*self.period(8 * HOUR_S), STEP_S)
        new = {time_s: self.random.randrange(60, 95) for time_s in times_s}
        import_series(self.commands, [as_series(gpu, new)], END_S + DAY_S, replace=replacing)
        self.stored[gpu] = self.stored[gpu] | new if replacing else new | self.stored[gpu]

    def replace_log(self):
        self.import_log(replacing=True)

    def forget(self):
        gpu, (since_s, until_s) = self.random.choice(GPUS), self.period(20 * HOUR_S)
        if self.random.random() < 0.3:
            since_s = self.clock_s - self.random.randrange(0, HOUR_S, STEP_S)
            until_s = float("inf")
        forget(self.commands, [gpu.id], since_s, until_s, END_S)
        self.stored[gpu] = {t: c for t, c in self.stored[gpu].items() if not since_s <= t < until_s}
        for _, row in self.journalled:
            row[:] = [r for r in row if r[0] != gpu or not since_s <= r[1] < until_s]

    def read_live(self, flushed=True):
        self.server.revised_since(0)  # as a server does each second
        row = []
        for _ in range(self.random.randrange(1, 40)):
            self.clock_s += STEP_S
            row += [(gpu, self.clock_s, self.random.randrange(60, 95)) for gpu in GPUS]
        readings = [Reading(gpu, t, {"die": c, "power_w": 6 * c}) for gpu, t, c in row]
        self.recorder.record("test", readings, STEP_S)
        if flushed:
            self.recorder.flush()
            self.journalled.append((self.recorder.positions["local"], row))

    def step_clock(self):
        step_s = self.random.choice([-DAY_S, -HOUR_S, HOUR_S, 5 * HOUR_S])
        self.clock_s += step_s if START_S < self.clock_s + step_s < END_S else -step_s

    def crash(self):
        if self.server:
            self.read_live(flushed=False)
            self.server.close()
        self.server = self._open_ledger()
        self.recorder = Recorder(self.server)
        self.recorder.replay()

    def crash_before_trimming(self):
        with pytest.raises(InterruptedError):
            self.recorder.fold(before_trim=interrupt)
        self.take_journal_in()
        self.crash()

    def damage_journal_and_crash(self):
        self.fold()
        self.read_live()
        self.read_live()
        position, _ = self.journalled.pop(self.random.randrange(2))
        self.flip(schema.journal, "id = ?", position)
        self.crash()

    def damage_summary(self):
        """Finer records are there, so no figure may change, whether it is repaired or not."""
        if key := self.any_key(schema.summaries):
            self.flip(schema.summaries, "device_id = ? AND span_s = ? AND start_s = ?", *key)
            self.compare()
            self.repair()

    def damage_whole_hour(self):
        self.fold()
        if key := self.any_key(schema.readings):
            self.flip(schema.readings, "device_id = ? AND start_s = ?", *key)
            self.flip(schema.summaries, "device_id = ? AND start_s = ? AND span_s = 3600", *key)
            self.repair()
            (gpu,) = (gpu for gpu in GPUS if gpu.id == key[0])
            kept = self.stored[gpu].items()
            self.stored[gpu] = {t: c for t, c in kept if block_start_s(t, HOUR_S) != key[1]}

    def any_key(self, table):
        key = ", ".join(table.key)
        with self.commands.database.reading() as connection:
            keys = connection.execute(f"SELECT {key} FROM {table.name} ORDER BY {key}").fetchall()
        return keys and self.random.choice(keys)

    def flip(self, table, where, *values):
        place = self.random.uniform(0.98, 1)  # near the checksum, where every bit counts
        flip_a_bit(self.commands.database, table, where, values, place=place, bit=0)

    def repair(self):
        damaged = find_damage(self.commands.database)
        assert damaged
        repair(self.commands, damaged, END_S)
        assert not find_damage(self.commands.database)

    def fold(self):
        self.recorder.fold()
        self.take_journal_in()
        self.journalled = []
        self.compare()

    def take_journal_in(self):
        for gpu, time_s, die_c in (reading for _, row in self.journalled for reading in row):
            self.stored[gpu].setdefault(time_s, die_c)

    def compare(self):
        expected = {gpu.id: as_series(gpu, found) for gpu, found in self.stored.items() if found}
        known = {k.device.id: (k.first_s, k.last_s) for k in self.commands.devices()}
        assert known == {key: (whole.first_s, whole.last_s) for key, whole in expected.items()}
        for key, whole in expected.items():
            with self.commands.history(key) as history:
                die = history.readings(0, 4e9).tracks["die"]
                days = history.days(0, 4e9)
            assert die.time_s.tolist() == whole.tracks["die"].time_s.tolist()
            assert die.values.tolist() == whole.tracks["die"].values.tolist()
            assert lifetime(self.commands, key) == like_one_pass(whole)
            assert list(days) == sorted({block_start_s(time_s, DAY_S) for time_s in die.time_s})
            assert {o.day * DAY_S for o in stored_observations(self.commands, key)} <= days.keys()


def interrupt():
    raise InterruptedError


@pytest.mark.parametrize("seed", range(3))
def test_any_order_of_events_leaves_the_models_readings(open_test_ledger, seed):
    world = World(open_test_ledger, seed)
    weights = {
        world.import_log: 3,
        world.replace_log: 3,
        world.forget: 3,
        world.read_live: 5,
        world.step_clock: 2,
        world.fold: 2,
        world.crash: 1,
        world.crash_before_trimming: 1,
        world.damage_journal_and_crash: 1,
        world.damage_summary: 1,
        world.damage_whole_hour: 1,
    }
    for happen in world.random.choices(list(weights), list(weights.values()), k=50):
        happen()
    world.fold()
