"""A reader who types a page's commands into a shell, on a machine of the test's own making."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys

from tests.docs.manual import parse, shell_lines
from tests.support.processes import eventually, free_port, running

# The real command, except that it finds the written sysfs tree and never installs as root.
LAUNCHER = """#!{python}
import pathlib, sys
from thermoledger.cli.main import main
from thermoledger.guard.systemd import units
from thermoledger.sources import registry
registry.SYSFS_ROOT = pathlib.Path({sysfs_root!r})
units.is_system = lambda: False
if __name__ == "__main__":  # and not a worker process of `simulate`
    sys.exit(main())
"""
# Flags that turn minutes into seconds. So short a burn-in is uncertain, and needs a higher limit.
HURRY = {
    "accept": "--min-seconds 0.5 --interval 0.1 --limit 100",
    "simulate": "--duration 30 --warmup 0 --runs 1",
    "tune": "--minutes 0.05 --steps 1500",
}
_ADDRESS = re.compile(r"(?<![\w.-])[\w.-]+:\d{4,5}\b|(?<=://)[\w.-]+(?![\w.:-])")


class Reader:
    """`addresses` maps each host and port that a page names to one of the test's own servers."""

    def __init__(self, folder, env, sysfs_root, stack):
        self.folder, self._stack = folder, stack
        self.ledger, self.guard, self.router = (f"127.0.0.1:{free_port()}" for _ in range(3))
        self.addresses = {
            "127.0.0.1:9470": self.ledger,
            "127.0.0.1:9471": self.guard,
            "127.0.0.1:9472": self.router,
        }
        # This keeps the commands that name no address off the default ports.
        settings = folder / "own-ports.toml"
        settings.write_text(
            f'[serve]\nlisten = "{self.ledger}"\n[route]\nlisten = "{self.router}"\n'
            f'[guard]\nlisten = "{self.guard}"\ninterval_s = 0.1\n'
            f'sources = ["nvml", "sysfs:{sysfs_root}"]\n'
        )
        self.state_dir = folder / ".local/state/thermoledger"
        self.env = {name: value for name, value in env.items() if "proxy" not in name.lower()} | {
            "PATH": f"{folder / 'bin'}{os.pathsep}{env['PATH']}",
            "HOME": str(folder),
            "XDG_CONFIG_HOME": str(folder / ".config"),
            "XDG_STATE_HOME": str(self.state_dir.parent),
            "THERMOLEDGER_CONFIG": str(settings),
        }
        self.said = {}
        self.add_program("sudo", '#!/bin/sh\nexec "$@"\n')
        launcher = LAUNCHER.format(python=sys.executable, sysfs_root=str(sysfs_root))
        self.add_program("thermoledger", launcher)

    def add_program(self, name, text):
        path = self.folder / name if "/" in name else self.folder / "bin" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)

    def follow(self, page, not_run=()):
        """Types every command but those that start with one of `not_run`, which are only parsed."""
        lines = shell_lines(page)
        assert [start for start in not_run if not any(x.startswith(start) for x in lines)] == []
        for line in lines:
            parse(line)
            if not line.startswith(tuple(not_run)):
                self.said[line] = " ".join(self.type(line).split())

    def answer(self, words):
        """What the first command with these words in it printed."""
        return next(output for line, output in self.said.items() if words in line)

    def type(self, line):
        command, script = parse(line), self._made_local(line)
        if line.startswith("export "):
            self.env |= dict(word.split("=", 1) for word in shlex.split(script)[1:])
            return ""
        name = command.run.__module__.rpartition(".")[2] if command else None
        if name in HURRY:
            script = script.replace(f"thermoledger {name}", f"thermoledger {name} {HURRY[name]}")
        if name == "guard" and not command.replay:
            return self._watch(script, "[engine_stopped]" if command.engine else "Profile")
        if name in ("serve", "route"):
            _, output = self._stack.enter_context(self._started(script))
            address = self.ledger if name == "serve" else self.router
            eventually(lambda: self._shell(f"curl -sf {address}/healthz").returncode == 0)
            return output()
        done = self._shell(script)
        assert done.returncode == 0, f"{line}\n{done.stdout}"
        return done.stdout

    def _made_local(self, line):
        """An address that the test has not taken over is a KeyError, so none is ever contacted."""
        local = _ADDRESS.sub(lambda found: self.addresses[found[0]], line)
        return local.replace("/var/lib/thermoledger", str(self.state_dir))

    def _shell(self, script):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        command = "bash", "-c", script
        return subprocess.run(command, cwd=self.folder, env=self.env, timeout=100, **options)

    @contextlib.contextmanager
    def _started(self, script):
        path = self.folder / f"output-{len(self.said)}"
        options = {"cwd": self.folder, "env": self.env, "stderr": subprocess.STDOUT}
        with (
            path.open("w") as log,
            running("bash", "-c", f"exec {script}", stdout=log, **options) as process,
        ):
            yield process, path.read_text

    def _watch(self, script, awaited):
        """Runs a guard until it has said something, and then presses Ctrl-C."""
        with self._started(script) as (process, output):
            eventually(lambda: awaited in output() or process.poll() is not None)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0, output()
        return output()
