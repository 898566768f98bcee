"""A real guard process on a written sysfs tree, and the things that it acts on."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.processes import THERMOLEDGER, eventually, run_cli
from tests.support.sysfs_tree import SysfsTree, write
from thermoledger.sources.files import black_box

COOL_C, WARM_C, HOT_C = 60, 91, 96

FAKE_SYSTEMCTL = """#!/bin/sh
units="$(dirname "$0")"
for unit; do :; done
echo "$*" >> "$units/calls"
case "$*" in
  *LoadState*) [ -e "$units/$unit" ] && echo loaded || echo not-found ;;
  *MainPID*) echo 0 ;;
  *ActiveState*) cat "$units/$unit" ;;
  *" stop "*) echo inactive > "$units/$unit" ;;
  *" start "*) echo active > "$units/$unit" ;;
esac
"""


def fake_systemctl(folder, env):
    """Each unit is a file in the returned folder that holds its state."""
    folder.mkdir()
    (folder / "systemctl").write_text(FAKE_SYSTEMCTL)
    (folder / "systemctl").chmod(0o755)
    env["PATH"] = f"{folder}{os.pathsep}{env['PATH']}"
    return folder


# Each container is a file that holds `true` or `false`. A file named VERB.fails makes that verb
# fail. While VERB.hangs exists, the verb waits; as under a daemon, killing it does not cancel it.
FAKE_DOCKER = """#!/bin/sh
cd "$(dirname "$0")"
[ ! -e "$1.fails" ] || { echo "Cannot connect to the Docker daemon" >&2; exit 1; }
[ -e "$2" ] || { echo "Error: No such object: $2" >&2; exit 1; }
if [ "$1" = inspect ]; then
  [ -e "$2.rm" ] && rm=true || rm=false
  read -r running < "$2"
  echo '[{"Id": "1", "State": {"Running": '$running'}, "HostConfig": {"AutoRemove": '$rm'}}]'
  exit
fi
echo "$1 $2" >> calls
[ "$1" = start ] && running=true || running=false
setsid sh -c 'while [ -e "$0.hangs" ]; do sleep 0.05; done; echo $2 > $1.$$; mv $1.$$ $1' \\
  "$1" "$2" $running &
wait
"""


class FakeDocker:
    """A `docker` on the PATH, with one container, `vllm`."""

    def __init__(self, folder, env, program="docker"):
        self.folder = folder
        folder.mkdir()
        (folder / program).write_text(FAKE_DOCKER)
        (folder / program).chmod(0o755)
        env["PATH"] = f"{folder}{os.pathsep}{env['PATH']}"
        self.set_running(True)

    def is_running(self):
        return (self.folder / "vllm").read_text() == "true\n"

    def set_running(self, running):
        write(self.folder / "vllm", str(running).lower())

    def await_running(self, running):
        eventually(lambda: self.is_running() == running)

    def calls(self):
        path = self.folder / "calls"
        return [line.split()[0] for line in path.read_text().splitlines()] if path.exists() else []

    @contextlib.contextmanager
    def fault(self, name):
        (self.folder / name).touch()
        try:
            yield
        finally:
            (self.folder / name).unlink()


# The real command, with its pauses between tries shortened.
HURRIED = (
    sys.executable,
    "-c",
    """
import sys
from thermoledger.cli.main import main
from thermoledger.guard.acting import engines, runner
engines.OBSERVE_EVERY_S = engines.SLOWEST_RETRY_S = engines.PAUSE_ON_LEAVING_S = 0.1
runner.FIRST_RETRY_S = runner.SLOWEST_RETRY_S = 0.1
sys.exit(main())
""",
)


class Rig:
    def __init__(self, folder):
        self.folder = folder
        self.tree = SysfsTree(folder / "sys")
        self.tree.spark(COOL_C)
        self.state_dir = folder / "state"
        self.env = dict(os.environ)
        self.process = None
        self._processes = []
        self._log = None

    def heat(self, temp_c):
        return self.tree.zone("TSOC", temp_c)

    def mark(self, word, then=""):
        """A command that notes that it ran."""
        return shlex.join(["sh", "-c", f"echo {word} >> {self.folder}/marks; {then}"])

    def marking(self):
        words = ("warn", "critical", "blind", "recover")
        return [f"--on-{word}={self.mark(word)}" for word in words]

    def marks(self):
        path = self.folder / "marks"
        return path.read_text().split() if path.exists() else []

    def await_marks(self, *expected):
        """A slow machine may swap actions that fall due together, so order is checked elsewhere."""
        eventually(lambda: len(self.marks()) >= len(expected))
        assert sorted(self.marks()) == sorted(expected)

    def words(self, *flags, config=""):
        (self.folder / "settings.toml").write_text(config)
        return [
            "guard",
            f"--source={self.tree.spec}",
            f"--state-dir={self.state_dir}",
            f"--config={self.folder / 'settings.toml'}",
            "--interval=0.05",
            "--hold=0.2",
            "--listen=127.0.0.1:0",
            *flags,
        ]

    def start(self, *flags, config="", launcher=THERMOLEDGER):
        lines = self._log = []
        process = self.process = subprocess.Popen(
            [*launcher, *self.words(*flags, config=config)],
            env=self.env,
            stderr=subprocess.PIPE,
            text=True,
        )
        self._processes.append(process)

        def collect():
            with process.stderr:
                lines.extend(process.stderr)

        threading.Thread(target=collect, daemon=True).start()
        eventually(lambda: "Listening on" in self.log() or process.poll() is not None)
        assert process.poll() is None, self.log()
        self.url = self.log().partition("Listening on ")[2].split()[0]

    def refusal(self, *flags, config=""):
        done = run_cli(*self.words(*flags, config=config), env=self.env)
        assert done.returncode != 0
        assert "Traceback" not in done.stderr
        return done.stderr

    def restore(self, *scope):
        return run_cli("guard", "--state-dir", self.state_dir, "--restore", *scope, env=self.env)

    def log(self):
        return "".join(self._log)

    def await_log(self, text, count=1):
        eventually(lambda: self.log().count(text) >= count)

    def get(self, path, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        with urllib.request.urlopen(
            urllib.request.Request(self.url + path, None, headers)
        ) as reply:
            return reply.read().decode()

    def status(self):
        return json.loads(self.get("/api/v1/guard"))

    def await_state(self, state):
        eventually(lambda: self.status()["state"] == state)

    def rows(self):
        entries = black_box.read_entries(black_box.segments(self.state_dir))
        return [entry for entry in entries if entry.row]

    def let_polls_pass(self, count=12):
        """More than the hold takes."""
        before = len(self.rows())
        eventually(lambda: len(self.rows()) >= before + count)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0, self.log()

    def close(self):
        for process in self._processes:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(20)
            process.kill()
            process.wait()


class Engine(ThreadingHTTPServer):
    """Keeps the JSON that it accepts. `answer(document)` may stall, and returns a status."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _EngineHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.accepted = []
        self.authorizations = []
        self.answer = lambda document: 200
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def documents(self, path):
        return [document for where, document in self.accepted if where == path]


class _EngineHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        document = json.loads(self.rfile.read(int(self.headers["Content-Length"])) or "null")
        self.server.authorizations.append(self.headers["Authorization"])
        status = self.server.answer(document)
        if status == 200:
            self.server.accepted.append((self.path, document))
        with contextlib.suppress(OSError):
            self.send_response(status)
            self.end_headers()

    def log_message(self, *_):
        pass
