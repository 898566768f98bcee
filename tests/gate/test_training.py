"""The manual's training loop, as written, on real Gloo ranks."""

import contextlib
import os
import re
import sys

import pytest

from tests.gate.fake_guard import fake_guard
from tests.gate.rig import write_zone
from tests.support.components import ROOT, require_module
from tests.support.processes import eventually, free_port, running
from tests.support.server import serving_ledger


@pytest.fixture
def train(tmp_path):
    """Starts two ranks. Only the second reads the guard."""
    require_module("torch")
    section = (ROOT / "docs/gate.md").read_text().partition("## Training loops")[2]
    (tmp_path / "train.py").write_text(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1])
    write_zone(tmp_path, 60)
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2"}
    shared |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}

    def start(guard, **settings):
        ranks = []
        for rank, sensors in enumerate(["zones", f"zones,guard:{guard.url}"]):
            own = {"HIGH": 92, "LOW": 88, "ROOT": tmp_path, "SENSORS": sensors, **settings}
            environment = os.environ | shared | {"RANK": str(rank)}
            environment |= {f"THERMOLEDGER_HEAT_{name}": str(text) for name, text in own.items()}
            log = stack.enter_context((tmp_path / f"log{rank}").open("w"))
            command = (sys.executable, "-u", tmp_path / "train.py")
            ranks.append(
                stack.enter_context(running(*command, env=environment, stdout=log, stderr=log))
            )
        return ranks

    with contextlib.ExitStack() as stack:
        yield start


def logs(folder):
    return [(folder / f"log{rank}").read_text() for rank in range(2)]


def test_all_ranks_wait_for_the_hot_one_and_nothing_says_prefill(train, tmp_path):
    with serving_ledger(tmp_path / "ledger") as ledger, fake_guard(hottest_c=95) as guard:
        ranks = train(guard, LEDGER=ledger.base_url)
        eventually(lambda: guard.requests > 10, timeout_s=240)
        assert not any("step 0" in log for log in logs(tmp_path))
        guard.status["hottest_c"] = 60
        assert [rank.wait(240) for rank in ranks] == [0, 0], logs(tmp_path)
        query = {"kind": "heat_wait"}
        (event,) = eventually(lambda: ledger.get("/api/v1/events", params=query).json()["events"])
    cool, hot = logs(tmp_path)
    assert "on another rank" in cool and "on another rank" not in hot
    for text in (cool, hot):
        assert text.count("heat gate cooled: work waited") == 1 and "step 99" in text
    assert "prefill" not in f"{cool} {hot} {event}".lower()


def test_one_refused_token_ends_every_rank(train, tmp_path):
    with fake_guard() as guard:
        guard.token = "another"
        assert all(rank.wait(240) for rank in train(guard))
    other, refused = logs(tmp_path)
    assert "refused to start on another rank" in other and "it needs a token" in refused
