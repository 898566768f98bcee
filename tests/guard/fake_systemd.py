"""A `systemctl` that really runs the guard's unit, as a user's systemd would, without restarts."""

import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

FOLDER = Path(os.environ["XDG_CONFIG_HOME"])
GUARD = "thermoledger-guard.service"
PID, LOG = FOLDER / "pid", FOLDER / "log"


def command(key):
    lines = (FOLDER / "systemd/user" / GUARD).read_text().splitlines()
    (line,) = [line for line in lines if line.startswith(f"{key}=")]
    return shlex.split(line.partition("=")[2])


def main_pid():
    try:
        pid = int(PID.read_text())
        return 0 if ") Z" in Path(f"/proc/{pid}/stat").read_text() else pid
    except OSError:
        return 0


def end(number):
    if pid := main_pid():
        os.kill(pid, number)
        while main_pid():
            time.sleep(0.02)
        PID.unlink()
        subprocess.run(command("ExecStopPost"), capture_output=True)


def start():
    starts = LOG.read_text().count("Listening on") if LOG.exists() else 0
    with LOG.open("a") as log:
        guard = subprocess.Popen(command("ExecStart"), stdout=log, stderr=log)
    PID.write_text(str(guard.pid))
    while LOG.read_text().count("Listening on") == starts:
        if guard.poll() is not None:
            sys.exit("Job failed")
        time.sleep(0.02)


words = [word for word in sys.argv[1:] if word not in ("--no-ask-password", "--user")]
if GUARD not in words:
    pass
elif words[0] == "show":
    state = "active" if main_pid() else "inactive"
    print(main_pid() if "--property=MainPID" in words else state)
elif words[0] == "kill":
    end(signal.Signals[words[-2].partition("=")[2]])
elif words[0] in ("stop", "restart", "disable"):
    end(signal.SIGTERM)
if GUARD in words and words[0] in ("start", "restart") and not main_pid():
    start()
