"""The real `thermoledger route`, and the real `llama-server`."""

import contextlib
import subprocess

import httpx

from tests.router.rig import samples
from tests.support.components import require_program
from tests.support.models import gguf_path
from tests.support.processes import THERMOLEDGER, eventually, free_port, running


@contextlib.contextmanager
def routing(*words, **options):
    """Yields an httpx client for it, with `.process`, `.url` and `.metrics()`."""
    address = f"127.0.0.1:{free_port()}"
    with (
        running(*THERMOLEDGER, "route", "--listen", address, *words, **options) as process,
        httpx.Client(base_url=f"http://{address}", timeout=200, trust_env=False) as client,
    ):

        def is_up():
            assert process.poll() is None, "the router exited"
            return client.get("/healthz").is_success

        eventually(is_up, ignoring=(httpx.TransportError,))
        client.process, client.url = process, f"http://{address}"
        client.metrics = lambda: samples(client.get("/metrics").text)
        yield client


@contextlib.contextmanager
def llama_server(*flags, model=None):
    port = free_port()
    command = [require_program("llama-server"), "-m", model or gguf_path(), "--alias", "smol"]
    command += ["--offline", "--host", "127.0.0.1", "--port", port, "-t", 1, "--metrics"]
    command += flags or ["-c", 2048, "-np", 2]
    with running(*command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        process.url = f"http://127.0.0.1:{port}"
        eventually(lambda: httpx.get(process.url + "/health").is_success, 120, httpx.TransportError)
        yield process
