import json
import os
import shutil
import time

import pytest

from tests.cluster.rig import HOSTS, Hosts, events, section, server_for, wait_for_gpus
from tests.cluster.schedulers import running_slurm
from tests.support.components import require_program
from tests.support.postgres import running_postgres
from tests.support.processes import eventually
from thermoledger.actuators.cluster.slurm_nodes import Scontrol, SlurmDrainMarker, SlurmWeightMarker
from thermoledger.cli.main import main
from thermoledger.control.cluster.marks import Concern

UNTOUCHED = {"drained": False, "down": False, "weight": 10, "reason": "", "comment": ""}
MISSING = Concern("missing", 'GPU 1: "gone"\n\x1b[2J State=DOWN', 130.0, "n1", ())


@pytest.fixture
def slurm():
    with running_slurm(HOSTS) as started:
        yield started


def settings(slurm, **keys):
    usual = {"interval_s": 0.3, "hold_s": 0, "max_share": 0.25, "debt_minutes": 0.01}
    return section("slurm", conf=slurm.conf, scontrol=require_program("scontrol"), **usual | keys)


def cluster(folder, *words):
    return main(
        ["cluster", *words, f"--config={folder}/settings.toml", f"--state-dir={folder}/state"]
    )


def markers(slurm):
    scontrol = Scontrol(require_program("scontrol"), str(slurm.conf))
    return SlurmDrainMarker(scontrol, 3600), SlurmWeightMarker(scontrol, 60)


def test_marks_come_and_go_beside_another_owners_drain(slurm, tmp_path, capsys):
    slurm.update("n4", "State=DRAIN", "Reason=new disks")
    slurm.update("n2", "Comment=rack 7")
    before = {name: slurm.node(name) for name in HOSTS}
    hosts = Hosts()
    with server_for(tmp_path, hosts, settings(slurm, dry_run=False, drain_s=8)) as server:
        wait_for_gpus(server, 8)
        hosts.die_c |= {"n1": [50, None], "n2": [90, 50], "n4": [50, None]}
        first_reason = eventually(lambda: slurm.node("n1")["reason"])
        assert first_reason.startswith("thermoledger missing until 20")
        assert "n1/gpu1: It has sent no reading" in first_reason
        eventually(lambda: slurm.node("n2")["weight"] > 10)
        assert slurm.node("n2")["comment"].startswith("rack 7 [thermoledger weight 10+")

        hosts.die_c["n3"] = [None, 50]
        eventually(lambda: ("slurm_drain_withheld", "n3") in events(server))
        eventually(lambda: slurm.node("n1")["reason"] != first_reason)  # renewed
        assert [slurm.node(name)["drained"] for name in HOSTS] == [True, False, False, True]

        assert cluster(tmp_path, "undo", "n1") == 0
        assert not slurm.node("n1")["drained"]
        eventually(lambda: slurm.node("n3")["drained"])
        capsys.readouterr()
        assert cluster(tmp_path, "show", "--json") == 0
        shown = json.loads(capsys.readouterr().out)
        marks = [(mark["node"], mark["mark"]) for mark in shown["marks"]]
        assert (marks, shown["paused"]) == ([("n3", "slurm_drain"), ("n2", "slurm_weight")], ["n1"])
        assert cluster(tmp_path, "resume") == 0
        hosts.die_c["n3"] = [50, 50]
        eventually(lambda: slurm.node("n1")["drained"])

        hosts.die_c = Hosts().die_c
        eventually(lambda: {name: slurm.node(name) for name in HOSTS} == before)
        eventually(lambda: ("slurm_weight_lifted", "n2") in events(server))


def test_it_starts_as_a_dry_run(slurm, tmp_path, capsys):
    hosts = Hosts()
    with server_for(tmp_path, hosts, settings(slurm)) as server:
        wait_for_gpus(server, 8)
        hosts.die_c["n1"] = [90, None]
        would = {("dry_run_slurm_drain_put", "n1"), ("dry_run_slurm_weight_put", "n1")}
        eventually(lambda: would <= set(events(server)))
        assert slurm.node("n1") == UNTOUCHED
        hosts.die_c["n1"] = [50, 50]
        eventually(lambda: ("dry_run_slurm_drain_lifted", "n1") in events(server))
        assert events(server).count(("dry_run_slurm_drain_put", "n1")) == 1
    assert cluster(tmp_path) == 0
    shown = capsys.readouterr().out
    assert "No node is marked." in shown
    assert "Dry run: Slurm drain put on n1 (missing). n1/gpu1" in shown


def test_marks_are_lifted_after_the_server_and_its_ledger_are_lost(slurm, tmp_path, capsys):
    hosts = Hosts()
    with server_for(tmp_path, hosts, settings(slurm, dry_run=False, drain_s=2)) as server:
        wait_for_gpus(server, 8)
        hosts.die_c["n1"] = [90, None]
        eventually(lambda: slurm.node("n1")["drained"] and slurm.node("n1")["weight"] > 10)
        server.process.kill()
    shutil.rmtree(tmp_path / "state")
    markers(slurm)[0].put("n2", MISSING, time.time())

    eventually(lambda: cluster(tmp_path, "undo", "--expired") or not slurm.node("n1")["drained"])
    assert (slurm.node("n1")["weight"] > 10, slurm.node("n2")["drained"]) == (True, True)
    assert cluster(tmp_path, "undo", "n9") == 1
    assert "no scheduler has a node named 'n9'" in capsys.readouterr().err
    assert cluster(tmp_path, "undo") == 0
    assert "without the ledger" in capsys.readouterr().err
    assert [slurm.node(name) for name in HOSTS] == [UNTOUCHED] * 4


def test_only_one_of_two_servers_acts_and_the_other_takes_over(slurm, tmp_path):
    hosts, acting = Hosts(), settings(slurm, dry_run=False, hold_s=4)
    with running_postgres() as postgres:
        variables = os.environ | {"THERMOLEDGER_STORE": postgres.new_database()}
        with (
            server_for(tmp_path / "a", hosts, acting, env=variables) as a,
            server_for(tmp_path / "b", hosts, acting, env=variables) as b,
        ):
            wait_for_gpus(a, 8)
            wait_for_gpus(b, 8)
            hosts.die_c["n1"] = [50, None]
            eventually(lambda: ("slurm_drain_put", "n1") in events(a))
            (leader,) = [s for s in (a, b) if 'state="marked"' in s.get("/metrics").text]
            heir = b if leader is a else a
            leader.process.terminate()
            eventually(lambda: 'slurm_drain",state="marked"} 1' in heir.get("/metrics").text)
            hosts.die_c["n1"] = [50, 50]
            eventually(lambda: ("slurm_drain_lifted", "n1") in events(heir))
            assert events(heir) == [("slurm_drain_put", "n1"), ("slurm_drain_lifted", "n1")]
            assert slurm.node("n1") == UNTOUCHED


def test_a_drain_that_another_owner_took_over_stays(slurm):
    drains, _ = markers(slurm)
    assert drains.put("n1", MISSING, time.time())
    assert slurm.node("n1")["reason"].endswith('GPU 1: "gone"  [2J State=DOWN')
    slurm.update("n1", "State=DRAIN", "Reason=mine now")
    slurm.update("n2", "State=DOWN", "Reason=burnt")
    for name in ("n1", "n2"):
        assert not drains.put(name, MISSING, time.time())
        drains.lift(name)
    assert slurm.node("n1") == UNTOUCHED | {"drained": True, "reason": "mine now"}
    assert slurm.node("n2") == UNTOUCHED | {"down": True, "reason": "burnt"}


def test_a_weight_goes_back_unless_somebody_set_another(slurm):
    _, weights = markers(slurm)
    for comment in ("", '"é" Weight=3 [a]', "two\nlines"):
        slurm.update("n1", f"Comment={comment}")
        before = slurm.node("n1")
        weights.put("n1", MISSING, 0)
        weights.put("n1", MISSING, 0)
        assert slurm.node("n1")["weight"] == 12
        weights.lift("n1")
        assert slurm.node("n1") == before

    weights.put("n2", MISSING, 0)
    slurm.update("n2", "Weight=50")
    weights.lift("n2")
    assert slurm.node("n2") == UNTOUCHED | {"weight": 50}

    weights.put("n3", MISSING, 0)
    slurm.run("scontrol", "reconfigure")
    assert [node.mark for node in weights.survey()] == [None, None, "+0", None]
    weights.put("n3", MISSING, 0)
    assert slurm.node("n3")["weight"] == 12
