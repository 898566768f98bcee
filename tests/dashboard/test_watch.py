"""`status --watch`."""

import os
import pty
import select
import signal
import time

import numpy as np
import pytest
from rich.console import Console

from tests.support.processes import THERMOLEDGER, eventually, running
from tests.support.series import series_of
from thermoledger.cli.main import main
from thermoledger.cli.render.watch import frame
from thermoledger.ledger.diagnosis.inputs import Setup
from thermoledger.ledger.ledger import open_ledger
from thermoledger.model.devices import gpu_device


def add(ledger, host, index, die_c, now_s):
    time_s = now_s - np.arange(3600, -1, -60)
    ledger.add(series_of(time_s, 60, gpu_device(host=host, index=index), die=[die_c] * 61))


@pytest.mark.parametrize("size", [(80, 24), (60, 10), (140, 30)])
def test_a_frame_leads_with_the_worst_and_fits_the_screen(tmp_path, size):
    now_s, console = time.time(), Console(width=size[0], color_system=None)
    with open_ledger(tmp_path) as ledger:
        for index in range(30):
            add(ledger, "n\x1b[2J", index, 82 if index == 17 else 50, now_s)
        with console.capture() as captured:
            console.print(frame(ledger, Setup(), now_s, *size))
    lines = captured.get().splitlines()
    assert len(lines) <= size[1]
    assert lines[3].split()[1:8] == ["n?[2J/gpu17", "82", "°C", "82", "°C", "60", "min"]
    assert "▇" in lines[3]
    assert "more" in captured.get()


def test_it_follows_the_ledger_and_gives_the_terminal_back(tmp_path):
    screen, terminal = pty.openpty()
    shown = bytearray()

    def shows(text):
        while select.select([screen], [], [], 0)[0]:
            shown.extend(os.read(screen, 1 << 16))
        return text in shown

    command = *THERMOLEDGER, "status", "--watch", "--state-dir", tmp_path
    with (
        open_ledger(tmp_path) as ledger,
        running(*command, stdout=terminal, env=os.environ | {"TERM": "xterm"}) as process,
    ):
        eventually(lambda: shows(b"No readings yet"), 120)
        add(ledger, "spark", 0, 80, time.time())
        eventually(lambda: shows(b"spent 60 min above"))
        process.send_signal(signal.SIGINT)
        eventually(lambda: shows(b"\x1b[?1049l"))
        assert process.wait(60) == 0
    os.close(screen)
    os.close(terminal)


def test_it_refuses_a_past_or_a_missing_ledger(tmp_path, capsys):
    assert main(["status", "--watch", "--at", "last"]) == 1
    assert main(["status", "--watch", "--state-dir", str(tmp_path)]) == 1
    assert "no ledger" in capsys.readouterr().err
