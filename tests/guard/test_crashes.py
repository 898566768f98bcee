"""`kill -9` at every stage, a full disk, and a reboot."""

import contextlib
import json
import subprocess
import sys
import zlib
from pathlib import Path

import msgspec
import pytest

from tests.guard.rig import COOL_C, HOT_C, WARM_C
from tests.support.components import missing, require_program
from tests.support.processes import THERMOLEDGER, eventually
from thermoledger.actuators.actions.command import Command
from thermoledger.actuators.hardware.base import Control
from thermoledger.guard.acting.runner import action_key
from thermoledger.guard.state import journal
from thermoledger.guard.state.journal import Applied, Journal
from thermoledger.model.errors import ThermoledgerError


def await_finished(rig, count):
    """Until the journal on disk says so, after which a crash repeats nothing."""
    slots = [rig.state_dir / journal.FOLDER / name for name in "ab"]
    eventually(
        lambda: any(
            slot.read_bytes().partition(b"\n")[0].count(b'"finished":true') == count
            for slot in slots
        )
    )


def test_an_episode_survives_a_kill_on_every_rung(rig):
    flags = (*rig.marking(), "--hold=600")
    rig.start(*flags)
    rig.let_polls_pass(2)
    rig.kill()
    for count, (temp_c, state) in enumerate(((WARM_C, "warning"), (HOT_C, "critical")), 1):
        rig.start(*flags)
        rig.heat(temp_c)
        rig.await_state(state)
        await_finished(rig, count)
        rig.let_polls_pass(2)
        rig.kill()
    rig.start(*flags)
    assert "the guard died, but the machine stayed up" in rig.log()
    assert "The final minute points to heat" in rig.log()
    rig.let_polls_pass()
    rig.heat(COOL_C)
    eventually(lambda: "Cool for" in rig.status()["reason"])
    rig.kill()
    assert rig.marks() == ["warn", "critical"]

    rig.start(*rig.marking())
    rig.await_log("On recovery, run sh: done")
    rig.kill()
    rig.start(*rig.marking())
    rig.let_polls_pass()
    rig.stop()
    assert rig.marks() == ["warn", "critical", "recover"]


def test_a_kill_inside_the_recovery_command_does_not_repeat_it(rig):
    flag = f"--on-recover={rig.mark('recover', 'kill -9 $PPID')}"
    rig.start(flag)
    rig.heat(HOT_C)
    rig.await_state("critical")
    rig.heat(COOL_C)
    assert rig.process.wait(60) == -9
    rig.start(flag)
    rig.let_polls_pass()
    rig.stop()
    assert rig.marks() == ["recover"]


def test_a_kill_inside_an_action_or_its_undo_does_it_again(rig):
    def dying_once(word):
        return rig.mark(word, f"mkdir {rig.folder}/{word} 2>&- && kill -9 $PPID; true")

    config = f'''[[guard.actions]]\ntype="command"\non="critical"
        run="""{dying_once("shed")}"""\nundo="""{dying_once("resume")}"""'''
    for temp_c in (HOT_C, COOL_C):
        rig.start(config=config)
        if temp_c == COOL_C:
            rig.await_marks("shed", "shed")
        rig.heat(temp_c)
        assert rig.process.wait(60) == -9
    rig.start()  # The journal alone knows what to undo.
    rig.await_marks("shed", "shed", "resume", "resume")


def test_a_stop_undoes_the_episode_and_is_not_unclean(rig):
    rig.start(*rig.marking())
    rig.heat(HOT_C)
    rig.await_marks("warn", "critical")
    rig.stop()
    rig.await_marks("warn", "critical", "recover")
    rig.await_log("Nothing guards this node now. The board sensor TSOC of")
    rig.heat(COOL_C)
    rig.start(*rig.marking())
    assert "Unclean" not in rig.log()
    assert rig.status()["state"] == "normal"


def test_restore_ends_a_dead_guards_episode_once_and_spares_a_live_one(rig):
    rig.start(*rig.marking())
    rig.heat(WARM_C)
    rig.await_marks("warn")
    assert "a guard is running" in rig.restore().stderr
    rig.kill()
    assert rig.restore("hardware").returncode == 0
    assert rig.marks() == ["warn"]
    assert [rig.restore().returncode for _ in range(2)] == [0, 0]
    assert rig.marks() == ["warn", "recover"]


@pytest.fixture
def small_disk(rig):
    """A tiny file system in a private namespace: how to enter it, and how to see into it."""
    rig.state_dir.mkdir()
    mount = 'mount -t tmpfs -o size=400k none "$0" && echo ready && exec cat'
    command = [require_program("unshare"), "-rm", "sh", "-c", mount, rig.state_dir]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            missing("this machine allows no private mounts")
        enter = ("nsenter", f"--target={holder.pid}", "-U", "-m", "--preserve-credentials")
        yield (*enter, *THERMOLEDGER), Path(f"/proc/{holder.pid}/root{rig.state_dir}")


def fill(folder):
    with contextlib.suppress(OSError):
        (folder / "filler").write_bytes(bytes(1 << 20))


def test_on_a_disk_that_fills_it_guards_and_still_survives_a_kill(rig, small_disk):
    launcher, disk = small_disk
    rig.start(*rig.marking(), launcher=launcher)
    fill(disk)
    rig.await_log("its black box cannot be written: No space left")
    eventually(lambda: "thermoledger_guard_recording 0" in rig.get("/metrics"))
    rig.heat(HOT_C)
    rig.await_marks("warn", "critical")
    rig.kill()
    rig.heat(COOL_C)
    rig.start(*rig.marking(), launcher=launcher)
    rig.await_marks("warn", "critical", "recover")
    (disk / "filler").unlink()
    eventually(lambda: "thermoledger_guard_recording 1" in rig.get("/metrics"))


def test_on_a_disk_that_was_full_from_the_start_it_guards(rig, small_disk):
    launcher, disk = small_disk
    fill(disk)
    rig.start(*rig.marking(), launcher=launcher)
    rig.heat(HOT_C)
    rig.await_marks("warn", "critical")
    rig.heat(COOL_C)
    rig.await_marks("warn", "critical", "recover")
    assert "a crash could not be undone" in rig.log()


def test_with_a_new_state_directory_on_a_read_only_disk_it_guards(rig, small_disk):
    launcher, _ = small_disk
    enter = launcher[: -len(THERMOLEDGER)]
    subprocess.run([*enter, "mount", "-o", "remount,ro", "none", rig.state_dir], check=True)
    rig.start(*rig.marking(), launcher=launcher)
    assert "a restart will forget what it did" in rig.log()
    rig.heat(HOT_C)
    rig.await_marks("warn", "critical")
    rig.heat(COOL_C)
    rig.await_marks("warn", "critical", "recover")


def written(state_dir, *keys):
    log = Journal(state_dir)
    for key in keys:
        with log.edit() as record:
            record.applied[key] = Applied(Command(on="warning", run="true"), finished=True)
            record.controls[key] = Control("clock", key)
        assert log.sync(60)
    log.close()
    return log


def test_a_torn_journal_entry_leaves_the_one_before(tmp_path):
    folder = written(tmp_path, "first", "second").folder
    newest = next(slot for slot in folder.iterdir() if b"second" in slot.read_bytes())
    newest.write_bytes(newest.read_bytes()[:100])
    assert list(written(tmp_path).record.applied) == ["first"]


def test_after_a_reboot_undos_remain_but_nothing_counts_as_in_force(tmp_path, monkeypatch):
    written(tmp_path, "key")
    monkeypatch.setattr(journal, "boot_id", lambda: "another")
    record = written(tmp_path).record
    assert (record.controls, record.applied["key"].finished) == ({}, False)


def test_another_users_journal_is_not_obeyed(tmp_path, monkeypatch):
    written(tmp_path, "key")
    monkeypatch.setattr(journal.os, "geteuid", lambda: sys.maxsize)
    with pytest.raises(ThermoledgerError, match="belongs to another user"):
        Journal(tmp_path)


def test_a_released_guards_journal_is_read_whole_and_its_actions_keep_their_keys(
    tmp_path, monkeypatch
):
    stored = json.loads(Path(__file__).with_name("released_journal.json").read_text())
    content = json.dumps(stored).encode()
    (tmp_path / journal.FOLDER).mkdir(parents=True)
    (tmp_path / journal.FOLDER / "a").write_bytes(b"%08x %s\n" % (zlib.crc32(content), content))
    monkeypatch.setattr(journal, "boot_id", lambda: "boot")
    record = written(tmp_path).record
    assert json.loads(msgspec.json.encode(record)).items() >= stored.items()
    assert [action_key(each.action) for each in record.applied.values()] == list(stored["debts"])
