"""Runs in the guest: takes one shell command a line on the second serial port, and answers."""

import json
import subprocess
import tty

with open("/dev/ttyS1", "r+b", buffering=0) as port:
    tty.setraw(port)
    for line in open(port.fileno(), "rb", closefd=False):  # noqa: SIM115
        try:
            number, command = json.loads(line)
        except ValueError:
            continue  # The host began to write before the port was open.
        done = subprocess.run(
            ["bash", "-c", command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        with open(port.fileno(), "w", closefd=False) as answer:
            print(json.dumps([number, done.returncode, done.stdout]), file=answer)
