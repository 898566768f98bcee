"""An emulated machine with no network, whose thermal zone and power the test controls."""

import contextlib
import itertools
import json
import socket
import subprocess
import time

from tests.support.components import require_program
from tests.support.processes import eventually

SLOWEST_S = 1500


class Machine:
    def __init__(self, image, folder, payload):
        """The guest sees the file `payload` as its second disk."""
        self._image, self._folder, self._payload = image, folder, payload
        self._numbers = itertools.count()
        self._process = None
        self._sockets = contextlib.ExitStack()
        self.variables = ""
        overlay = ["-f", "qcow2", "-F", "raw", "-b", image / "disk.img", folder / "disk.qcow2"]
        subprocess.run([require_program("qemu-img"), "create", "-q", *overlay], check=True)

    def power_on(self, temp_c):
        image = self._image
        options = f"""-accel tcg -cpu max -smp 1 -m 2048 -nic none -display none
            -kernel {image}/kernel -initrd {image}/initrd -acpitable file={image}/zone.aml
            -drive file=disk.qcow2,if=virtio -drive file={self._payload},if=virtio,format=raw
            -serial file:console -serial unix:agent,server=on,wait=off
            -monitor unix:monitor,server=on,wait=off -device pc-testdev""".split()
        boot = "root=/dev/vda rw console=ttyS0 quiet mitigations=off"
        command = [require_program("qemu-system-x86_64"), *options, "-append", boot]
        self._process = subprocess.Popen(command, cwd=self._folder)
        self._agent, self._monitor = map(self._connect, ("agent", "monitor"))
        self._received = b""
        self.heat(temp_c)
        self._await_boot(other_than=None)

    def cut_power(self):
        if self._process:
            self._process.kill()
            self._process.wait()
        self._sockets.close()

    def reboot(self):
        boot_id = self.run("cat /proc/sys/kernel/random/boot_id")
        self._ask("systemctl reboot --no-block", 60)
        self._await_boot(other_than=boot_id)

    def heat(self, temp_c):
        self._monitor.sendall(f"o /b 0xe0 {temp_c}\n".encode())

    def run(self, command):
        code, output = self.attempt(command)
        assert code == 0, f"{command}\n{output}"
        return output

    def attempt(self, command):
        """The exit code and the output."""
        answer = self._ask(f"{self.variables}\n{command}", SLOWEST_S)
        assert answer, f"no answer to {command}"
        return answer

    def until(self, command, text, timeout_s=400):
        """Runs the command until its output holds the text."""
        deadline_s = time.monotonic() + timeout_s
        while text not in (output := self.attempt(command)[1]):
            assert time.monotonic() < deadline_s, f"no {text!r} from {command}:\n{output}"
            time.sleep(2)
        return output

    def _connect(self, name):
        channel = self._sockets.enter_context(socket.socket(socket.AF_UNIX))
        eventually(lambda: channel.connect_ex(str(self._folder / name)) == 0)
        return channel

    def _await_boot(self, other_than):
        def has_booted():
            answer = self._ask("cat /proc/sys/kernel/random/boot_id", 10)
            return answer and answer[0] == 0 and answer[1] != other_than

        eventually(has_booted, SLOWEST_S)
        self.attempt("systemctl is-system-running --wait")

    def _ask(self, command, timeout_s):
        number = next(self._numbers)
        self._agent.settimeout(timeout_s)
        with contextlib.suppress(TimeoutError):
            self._agent.sendall(f"\n{json.dumps([number, command])}\n".encode())
            while True:
                while b"\n" not in self._received:
                    more = self._agent.recv(1 << 16)
                    assert more, "the emulator has ended"
                    self._received += more
                line, _, self._received = self._received.partition(b"\n")
                with contextlib.suppress(ValueError):  # The port echoes until the agent is up.
                    answered, code, output = json.loads(line)
                    if answered == number:
                        return code, output.strip()
        return None
