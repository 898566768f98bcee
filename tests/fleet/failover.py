"""Two servers on one PostgreSQL suffer four faults, beside an undisturbed one on SQLite.

It prints how long each takeover took. `test_failover.py` runs it in its own network namespace.
"""

import contextlib
import itertools
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import msgspec
import numpy as np
import pytest

from tests.fleet.network import FAR, NEAR, far_host
from tests.support.exporter import dcgm_text, gpu_uuid
from tests.support.postgres import running_postgres
from tests.support.processes import THERMOLEDGER, eventually, running
from thermoledger.history.figures import period_figures
from thermoledger.ledger.ledger import open_ledger
from thermoledger.ledger.settings import LedgerSettings
from thermoledger.store import events

HOSTS = [f"node-{number}" for number in range(24)]
DEVICE_IDS = [gpu_uuid(host, 0) for host in HOSTS]
INTERVAL_S = 1.0
HOLE_S = 8.0  # longer than a loaded machine delays a scrape, and shorter than a lease
MAX_COOLDOWNS = 2
TOKEN = "test-token"
STARTED_S = time.time()
scraped_s = {}  # by the scraper's address and the host


class Exporter(BaseHTTPRequestHandler):
    """Every GPU spends 15 s at 60 °C and 15 s at 85 °C, using 300 W and one ECC error a second."""

    def do_GET(self):
        _, audience, host = self.path.split("/")
        elapsed_s = time.time() - STARTED_S
        fields = {
            "GPU_TEMP": 85 if elapsed_s // 15 % 2 else 60,
            "TOTAL_ENERGY_CONSUMPTION": round(300_000 * elapsed_s),
            "ECC_SBE_VOL_TOTAL": int(elapsed_s),
        }
        if audience == "pair":
            scraped_s[self.client_address[0], host] = time.time()
        self.send_response(200)
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(dcgm_text([fields], host=host).encode())

    def log_message(self, *_):
        pass


def scraped_by(address, since_s):
    return {host for host in HOSTS if scraped_s.get((address, host), 0) > since_s}


def wait_for_split():
    def is_split():
        near, far = (scraped_by(address, time.time() - 3) for address in (NEAR, FAR))
        return near and far and not near & far and len(near | far) == len(HOSTS)

    since_s = time.time()
    eventually(is_split, timeout_s=120)
    print(f"targets split after {time.time() - since_s:.1f} s", flush=True)


def wait_for_takeover(fault, by):
    since_s = time.time()
    eventually(lambda: len(scraped_by(by, since_s + 1)) == len(HOSTS), timeout_s=120)
    print(f"takeover after {fault}: {time.time() - since_s:.1f} s", flush=True)


def ask(address, method, path, **options):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    url = f"http://{address}:9470{path}"
    return httpx.request(method, url, headers=headers, timeout=20, trust_env=False, **options)


def wait_for_health():
    eventually(lambda: all(ask(a, "GET", "/healthz").json()["status"] == "ok" for a in (NEAR, FAR)))


def start_cooldowns(addresses):
    """Asks for many at once, and returns how many were granted."""

    def granted(address, device_id):
        with contextlib.suppress(httpx.TransportError):
            body = {"device": device_id, "duration_s": 3000}
            return ask(address, "POST", "/api/v1/cooldowns", json=body).is_success
        return False

    with ThreadPoolExecutor(8) as pool:
        return sum(pool.map(granted, itertools.cycle(addresses), DEVICE_IDS[:8]))


def ranks_the_whole_fleet(address):
    ranking = ask(address, "GET", "/api/v1/placement").json()["ranking"]
    return sum(entry.get("temperature_c") is not None for entry in ranking) == len(HOSTS)


def suffer(serve, postgres, far_host):
    store = postgres.new_database().replace("127.0.0.1", NEAR)
    near = serve("near", "pair", f"{NEAR}:9470", "--store", store)
    far = serve("far", "pair", f"{FAR}:9470", "--store", store, prefix=far_host.prefix)
    wait_for_split()
    for address in (NEAR, FAR):
        eventually(lambda at=address: ranks_the_whole_fleet(at), ignoring=(httpx.TransportError,))
    start_s = time.time()
    assert start_cooldowns([NEAR, FAR]) == MAX_COOLDOWNS

    near.kill()
    wait_for_takeover("kill -9", by=FAR)
    assert start_cooldowns([FAR]) == 0
    near = serve("near", "pair", f"{NEAR}:9470", "--store", store)
    wait_for_split()

    far.send_signal(signal.SIGSTOP)
    wait_for_takeover("a freeze", by=NEAR)
    far.send_signal(signal.SIGCONT)
    assert start_cooldowns([NEAR, FAR]) == 0
    wait_for_split()

    whole_from_s = time.time()
    postgres.stop()
    eventually(lambda: not any(ask(a, "GET", "/healthz").json()["store_ok"] for a in (NEAR, FAR)))
    assert start_cooldowns([NEAR, FAR]) == 0
    time.sleep(2 * HOLE_S)
    assert ranks_some(NEAR)
    postgres.start()
    wait_for_health()
    wait_for_split()

    with far_host.cut_off_from(postgres.port):
        wait_for_takeover("a partition", by=NEAR)
        assert start_cooldowns([NEAR, FAR]) == 0
    wait_for_split()
    end_s = time.time()
    wait_for_health()
    time.sleep(3 * INTERVAL_S)
    for server in (near, far):
        server.terminate()
        server.wait(60)
    return store, start_s, whole_from_s, end_s


def ranks_some(address):
    return any(
        e.get("temperature_c") for e in ask(address, "GET", "/api/v1/placement").json()["ranking"]
    )


def compare(disturbed, undisturbed, start_s, whole_from_s, end_s):
    with disturbed.database.reading() as connection:
        takeovers = events.find(connection, kinds=["server"])
        assert len(events.find(connection, kinds=["cooldown"])) == MAX_COOLDOWNS
    for device_id in DEVICE_IDS:
        with disturbed.history(device_id) as history:
            ours = msgspec.to_builtins(
                period_figures(history.period(start_s, end_s), disturbed.thresholds)
            )
            time_s = history.readings(start_s - HOLE_S, end_s).tracks["die"].time_s
        with undisturbed.history(device_id) as history:
            theirs = msgspec.to_builtins(
                period_figures(history.period(start_s, end_s), disturbed.thresholds)
            )
        holes = [(time_s[at], time_s[at + 1]) for at in np.flatnonzero(np.diff(time_s) > HOLE_S)]
        for from_s, to_s in holes:
            # The spool leaves no hole: only a dead or frozen server does, and each is on record.
            assert from_s < whole_from_s, (device_id, "a hole while the database was away")
            assert any(from_s < e.time_s + e.duration_s and e.time_s < to_s for e in takeovers)
        missed_s = sum(to_s - from_s for from_s, to_s in holes)
        assert ours["covered_s"] == pytest.approx(theirs["covered_s"], abs=0.01)
        assert ours["energy_wh"] == pytest.approx(theirs["energy_wh"], abs=HOLE_S * 300 / 3600)
        assert ours["errors"] == pytest.approx(theirs["errors"], abs=HOLE_S)
        assert ours["debt_minutes"] * 60 == pytest.approx(
            theirs["debt_minutes"] * 60, abs=missed_s + HOLE_S
        )
        cycles = ours["sensors"]["die"]["cycles"], theirs["sensors"]["die"]["cycles"]
        assert cycles[1] - len(holes) - 1 <= cycles[0] <= cycles[1] + 1


def main(folder):
    with contextlib.ExitStack() as stack:
        far = stack.enter_context(far_host())
        postgres = stack.enter_context(running_postgres(also_on=NEAR))
        ThreadingHTTPServer.request_queue_size = 128
        exporter = ThreadingHTTPServer((NEAR, 9400), Exporter)
        threading.Thread(target=exporter.serve_forever, daemon=True).start()

        def serve(name, audience, listen, *words, prefix=()):
            sources = [f"--source=scrape:http://{NEAR}:9400/{audience}/{host}" for host in HOSTS]
            flags = "--state-dir", folder / name, "--listen", listen, "--interval", INTERVAL_S
            env = os.environ | {"THERMOLEDGER_TOKEN": TOKEN}
            command = *prefix, *THERMOLEDGER, "serve", *flags, *sources, *words
            # A frozen member can get a whole process group hung up, so each has its own.
            return stack.enter_context(running(*command, env=env, start_new_session=True))

        reference = serve("reference", "reference", "127.0.0.1:9471")
        store, *times_s = suffer(serve, postgres, far)
        reference.terminate()
        reference.wait(60)
        disturbed = stack.enter_context(open_ledger(folder, LedgerSettings(store=store)))
        undisturbed = stack.enter_context(open_ledger(folder / "reference"))
        for ledger in (disturbed, undisturbed):
            ledger.load_journal()
        compare(disturbed, undisturbed, *times_s)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
