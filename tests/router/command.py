"""The real `thermoledger route`."""

import contextlib

import httpx

from tests.router.rig import samples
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
