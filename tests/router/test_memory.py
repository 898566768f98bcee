"""The real process under large bodies that no backend has read yet."""

import contextlib
import socket
from pathlib import Path

import pytest

from tests.router.command import routing
from tests.router.rig import post_bytes, samples
from tests.support.processes import eventually

MIB = 1 << 20


def peak_mib(router):
    status = Path(f"/proc/{router.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="it reads Linux's /proc")
def test_large_bodies_take_no_more_memory_than_their_limit(tmp_path):
    (tmp_path / "route.toml").write_text(
        "[route]\nconnect_timeout_s = 600\nhealth_interval_s = 600"
    )
    request = post_bytes(b'{"prompt": "%b"}' % (b"x" * 30 * MIB))
    with contextlib.ExitStack() as stack:
        deaf = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=64))
        backend = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        router = stack.enter_context(
            routing("--backend", backend, "--config", tmp_path / "route.toml")
        )
        before_mib = peak_mib(router)
        for _ in range(24):
            address = router.base_url.host, router.base_url.port
            stack.enter_context(socket.create_connection(address)).sendall(request)

        def counts():
            found = samples(router.get("/metrics").text)
            return found.get(("outstanding", backend)), found.get(
                ("refusals_total", "buffers_full")
            )

        eventually(lambda: counts() == (17, 7))
        assert peak_mib(router) - before_mib < 1.05 * 512
