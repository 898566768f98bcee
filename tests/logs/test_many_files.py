import io
import random
import tarfile

import pytest

from tests.support.logs import read, refusal
from thermoledger.logs.reader import LogNotes, LogOptions, read_logs

START_S = 1_776_000_000


def csv_of(seconds, hotter_k=0, start_s=START_S):
    rows = (f"{start_s + s},{gpu},{40 + s % 37 + hotter_k}\n" for s in seconds for gpu in (0, 1))
    return "time,gpu,temp\n" + "".join(rows)


def tar_of(members):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


@pytest.mark.parametrize("seed", range(3))
def test_overlapping_shuffled_files_in_any_order_give_one_history(save, small_buffers, seed):
    shuffle = random.Random(seed).sample
    spans = [range(400), range(300, 900), range(350, 360), range(900, 1000)]
    log = read(*(save(csv_of(shuffle(span, len(span)))) for span in shuffle(spans, 4)))
    assert log.readings["gpu1", "die"] == [(START_S + s, 40 + s % 37) for s in range(1000)]
    assert log.notes.warnings == []
    assert max(log.piece_rows) < 150


def test_the_interval_is_the_median_of_the_first_hundred(save, small_buffers):
    path = save(csv_of([*range(0, 300, 5), *range(300, 900)][::-1]))
    assert read(path).intervals["gpu0", "die"] == 5
    assert read(path, interval_s=30).intervals["gpu0", "die"] == 30


def test_complete_channels_share_their_times(save):
    path = save("t,temp,power\n0,50,99\n1,51,98\n")
    (series,) = read_logs([str(path)], LogOptions(), LogNotes())
    assert series.tracks["die"].time_s is series.tracks["power_w"].time_s


def test_files_with_other_columns_complete_each_other(save):
    one, other = save("time,temp\n1776000000,50\n"), save("time,mem_temp\n1776000000,60\n")
    assert read(one, other).channels() == {"die", "memory"}


def test_undated_files_are_not_overlaid(save):
    one, other = save(csv_of(range(9), start_s=0)), save(csv_of(range(9), 5, start_s=0))
    log = read(one, other)
    assert log.values("die", f"{other}/gpu0")[0] == 45
    assert len(log.devices) == 4
    assert "each by itself" in refusal(one, other, host="a", start_s=START_S, for_storage=True)


def test_unnamed_machines_logged_at_once_are_kept_apart(save):
    one, other = save(csv_of(range(50))), save(csv_of(range(20, 70), 5))
    assert len(read(one, other).devices) == 4
    named = read(one, other, host="a")
    assert len(named.devices) == 2
    assert "differ about the same minutes" in named.notes.warnings[0]


def test_storage_refuses_to_guess(save):
    path = save(csv_of(range(3), start_s=0))
    assert "--host" in refusal(path, for_storage=True, start_s=START_S)
    assert "--start" in refusal(path, for_storage=True, host="a")
    log = read(path, for_storage=True, host="a", start_s=START_S)
    assert log.times("die", "a/gpu0")[0] == START_S
    masked = save("time,uuid,temp\n1776000000,GPU-00000000-0000-0000-0000-000000000000,50\n")
    assert "--host" in refusal(masked, for_storage=True)


def test_a_bad_last_file_is_refused_before_any_piece(save):
    assert "is empty" in refusal(save(csv_of(range(3))), save(""))


def test_an_archive_passes_over_what_is_no_log(save):
    members = {"a.csv": csv_of(range(5)), "README": "Two runs.\n", "b.csv": csv_of(range(5, 9))}
    log = read(save(tar_of(members)))
    assert len(log.values()) == 9
    assert ":README" in log.notes.warnings[0]
    assert ":README" in refusal(save(tar_of({"README": "No runs.\n"})))


def test_progress_rises_to_one(save, small_buffers):
    seen = []
    list(read_logs([str(save(csv_of(range(900))))], LogOptions(), LogNotes(), seen.append))
    assert seen == sorted(seen)
    assert 0 < seen[0] < 0.5
    assert seen[-1] == 1
