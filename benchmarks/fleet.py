"""`serve`, held to one core, following a fleet beside Prometheus on the same targets.

Every GPU starts with a day of history. The figures come from the public commands and routes; the
store is read only to count the readings that it kept, and to see when folding goes on.

The other core runs the simulated dcgm-exporters, of 8 GPUs each, and Prometheus. CPU is measured
over one to three minutes of folding. In so short a span folding may run at only half of its
long-run pace, so a long run costs a few more points.
"""

import argparse
import contextlib
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import httpx

from benchmarks.fleet_history import seed, seed_checkpoints
from benchmarks.fleet_load import GPUS_PER_NODE, INTERVAL_S, POOR_PATTERN, gpu, pattern_of
from benchmarks.fleet_processes import (
    Server,
    command_cpu_s,
    cpu_s,
    memory_mb,
    off_first_core,
    running_exporters,
    running_prometheus,
)
from tests.support.postgres import running_postgres
from tests.support.processes import THERMOLEDGER
from thermoledger.ledger.ledger import Ledger, open_ledger
from thermoledger.ledger.settings import LedgerSettings
from thermoledger.store import devices

_SAMPLED_NODES = 40
_JUMPS = 8
_RANKINGS = 20
_SCRAPES = 3


def say(name: str, figure: str) -> None:
    print(f"  {name:<44}{figure}", flush=True)


def seconds(spent_s: float | None) -> str:
    return "not in time" if spent_s is None else f"{spent_s:.1f} s"


class Run:
    def __init__(self, server: Server, ledger: Ledger, nodes: int, patience_s: float) -> None:
        self.server = server
        self.ledger = ledger
        self.nodes = nodes
        self.patience_s = patience_s
        self.random = random.Random(0)
        self.sampled_nodes = self.random.sample(range(nodes), min(nodes, _SAMPLED_NODES))
        self.sampled_ids = [gpu(node, 1).id for node in self.sampled_nodes]

    def wait(self, is_done: Callable[[], bool], since_s: float, pause_s: float) -> float | None:
        """How long after `since_s` the answer came that showed it."""
        while not is_done():
            if time.monotonic() - since_s > self.patience_s:
                return None
            time.sleep(pause_s)
        return time.monotonic() - since_s

    def all_devices(self) -> dict:
        return self.server.get("/api/v1/devices").json()

    def debts_known(self) -> bool:
        # A sample first, so that waiting takes little of the server's core.
        sample = self.server.get("/api/v1/placement", id=",".join(self.sampled_ids))
        if any(entry["debt_minutes"] is None for entry in sample.json()["ranking"]):
            return False
        ranking = self.server.get("/api/v1/placement").json()["ranking"]
        known = sum(entry["debt_minutes"] is not None for entry in ranking)
        return known == self.nodes * GPUS_PER_NODE

    def findings_known(self, expected: set[tuple[str, str]]) -> bool:
        """Whether every GPU has a verdict, and these findings are among theirs."""
        for key in [*self.sampled_ids[:3], *(key for key, _ in sorted(expected)[-3:])]:
            device = self.server.client.get("/api/v1/device", params={"id": key})
            if not device.is_success or not _shows([device.json()], expected):
                return False
        found = self.all_devices()["devices"]
        return len(found) == self.nodes * GPUS_PER_NODE and _shows(found, expected)

    def time_until_known(self, name: str, expected: set[tuple[str, str]]) -> None:
        since_s = self.server.started_s
        debts_s = self.wait(self.debts_known, since_s, 0.5)
        say(f"{name}: every debt known", seconds(debts_s))
        findings_s = self.wait(lambda: self.findings_known(expected), since_s, 1.0)
        say(f"{name}: every verdict, {len(expected)} findings", seconds(findings_s))

    def planted_findings(self) -> set[tuple[str, str]]:
        places = [(node, index) for node in range(self.nodes) for index in range(GPUS_PER_NODE)]
        return {(gpu(*p).id, "hot_peer") for p in places if pattern_of(*p) == POOR_PATTERN}

    def rankings(self) -> None:
        for name, limit in (("the whole ranking", {}), ("the best ten", {"limit": 10})):
            spent_ms = []
            for _ in range(_RANKINGS):
                time.sleep(self.random.uniform(0.2, 0.8))
                answer = self.server.get("/api/v1/placement", priority="high", **limit)
                spent_ms.append(1000 * answer.elapsed.total_seconds())
            say(name, f"{statistics.median(spent_ms):.1f} ms, at worst {max(spent_ms):.0f}")

    def metrics(self) -> None:
        """Less what the server spends anyway, as measured just before."""
        costs_s = []
        for _ in range(_SCRAPES):
            before_s = cpu_s(self.server.pid)
            time.sleep(INTERVAL_S)
            start_s, started_s = cpu_s(self.server.pid), time.monotonic()
            answer = self.server.get("/metrics")
            # Whole intervals, so that both spans hold the same share of scraping.
            intervals, into_s = divmod(time.monotonic() - started_s, INTERVAL_S)
            time.sleep(INTERVAL_S - into_s)
            anyway_s = (start_s - before_s) * (intervals + 1)
            costs_s.append(cpu_s(self.server.pid) - start_s - anyway_s)
        size = f"{len(answer.content) / 1e6:.1f} MB in {answer.elapsed.total_seconds():.2f} s"
        say("one /metrics scrape", f"{statistics.median(costs_s):.2f} CPU-s; {size}")

    def status(self) -> None:
        for flags in ((), ("--json",)):
            words = *THERMOLEDGER, "status", *flags, *self.server.ledger_options
            spent_s = command_cpu_s(*off_first_core(), *words)
            say(" ".join(["status", *flags]), f"{spent_s:.2f} CPU-s")

    def jumps(self, exporters_url: str) -> None:
        delays_s = []
        for node in self.sampled_nodes[:_JUMPS]:
            time.sleep(self.random.uniform(0, INTERVAL_S / 2))

            def is_critical(node: int = node) -> bool:
                device = self.server.get("/api/v1/device", id=gpu(node, 0).id).json()
                return device["verdict"]["level"] == "critical"

            assert not is_critical()
            jumped_s = time.monotonic()
            httpx.get(f"{exporters_url}/jump/{node}")
            delays_s.append(self.wait(is_critical, jumped_s, 0.1) or float("inf"))
            httpx.get(f"{exporters_url}/jump/{node}")
        middle = seconds(statistics.median(delays_s))
        say("from a jump to 98 °C to its verdict", f"{middle}, at worst {max(delays_s):.1f}")

    def folded_until_s(self) -> dict[str, float]:
        with self.ledger.database.reading() as connection:
            return {known.device.id: known.last_s for known in devices.load_all(connection)}

    def steady(self, pids: dict[str, int], span_s: float, seeded_s: dict[str, float]) -> None:
        """From the first fold on, since a span before it would leave folding out."""
        self.wait(lambda: self.folded_until_s() != seeded_s, time.monotonic(), 3.0)
        before_s = {name: cpu_s(pid) for name, pid in pids.items()}
        started_s, folded_s, ages_s = time.monotonic(), self.folded_until_s(), []
        while time.monotonic() - started_s < span_s:
            time.sleep(2)
            key = gpu(self.random.randrange(self.nodes), self.random.randrange(GPUS_PER_NODE)).id
            device = self.server.get("/api/v1/device", id=key).json()
            ages_s.append(time.time() - device["figures_at_s"])
        span_s = time.monotonic() - started_s
        shares = {name: (cpu_s(pid) - before_s[name]) / span_s for name, pid in pids.items()}
        for name, share in shares.items():
            against = f"{share / shares['Prometheus']:.2f} times Prometheus"
            memory = "; {:.0f} MB, at most {:.0f}".format(*memory_mb(pids[name]))
            say(name, f"{share:.1%} of a core, {against}{'' if name == 'PostgreSQL' else memory}")
        # It is 1 where folding kept pace with the readings, more where it caught up.
        gained_s = [last_s - folded_s[key] for key, last_s in self.folded_until_s().items()]
        folded = f"{sum(map(bool, gained_s)) / len(gained_s):.0%} of the GPUs"
        pace = f"{statistics.mean(gained_s) / span_s:.2f} s of readings a second"
        say(f"folded during those {span_s:.0f} s", f"{folded}; {pace}")
        fleet = self.all_devices()
        ages_s += [fleet["at_s"] - device["figures_at_s"] for device in fleet["devices"]]
        say("age of debt", f"{seconds(statistics.median(ages_s))}, at worst {max(ages_s):.1f}")

    def readings_kept(self, start_s: float, end_s: float) -> None:
        self.ledger.load_journal()
        end_s -= (end_s - start_s) % INTERVAL_S
        counts = []
        for key in self.sampled_ids:
            with self.ledger.history(key) as history:
                counts.append(len(history.readings(start_s, end_s).tracks.get("die", ())))
        due = (end_s - start_s) / INTERVAL_S
        say("readings kept, of those due", f"{statistics.mean(counts) / due:.1%}")


def _findings(found: list[dict]) -> set[tuple[str, str]]:
    return {(device["id"], finding["kind"]) for device in found for finding in device["findings"]}


def _shows(found: list[dict], expected: set[tuple[str, str]]) -> bool:
    ids = {device["id"] for device in found}
    assessed = all(device["verdict"]["level"] != "unknown" for device in found)
    return assessed and {each for each in expected if each[0] in ids} <= _findings(found)


def measure(gpus: int, args: argparse.Namespace, stack: contextlib.ExitStack) -> None:
    nodes, enter = gpus // GPUS_PER_NODE, stack.enter_context
    scratch = Path(enter(tempfile.TemporaryDirectory()))
    print(f"{nodes * GPUS_PER_NODE} GPUs on {nodes} exporters, every {INTERVAL_S} s", flush=True)
    postgres = enter(running_postgres(durable=True)) if args.postgres else None
    store = postgres.new_database() if postgres else None
    state_dir = args.keep / f"{gpus}-gpus" if args.keep and not store else scratch / "state"
    exporters_url = enter(running_exporters(nodes))
    targets = scratch / "targets"
    targets.write_text("".join(f"{exporters_url}/{node}\n" for node in range(nodes)))
    started_s = time.monotonic()
    seed(state_dir, store, nodes)
    say("seeding a day of history", seconds(time.monotonic() - started_s))

    pids = {"Prometheus": enter(running_prometheus(scratch, exporters_url, nodes))}
    ledger = enter(open_ledger(state_dir, LedgerSettings(store=store)))
    options = [["--state-dir", state_dir]]
    if postgres:
        pids["PostgreSQL"] = postgres.pid
        options = [["--state-dir", scratch / name, "--store", store] for name in "ab"]
    if args.warm:
        seed_checkpoints(ledger, [own[1] for own in options], nodes)
    servers = [Server(number, own, targets) for number, own in enumerate(options)]
    run = Run(servers[0], ledger, nodes, args.patience)
    seeded_s = run.folded_until_s()
    for number, server in enumerate(servers, 1):
        stack.callback(_stop, server)
        server.start()
        pids[f"server {number}"] = server.pid
    reading_from_s = time.time() + 2 * INTERVAL_S

    run.time_until_known("first start", run.planted_findings())
    run.rankings()
    run.metrics()
    run.jumps(exporters_url)
    run.steady(pids, args.seconds, seeded_s)
    run.status()
    findings, reading_until_s = _findings(run.all_devices()["devices"]), time.time() - INTERVAL_S
    run.server.kill()
    run.server.start()
    run.time_until_known("after kill -9", findings)
    say("memory since", "{:.0f} MB, at most {:.0f}".format(*memory_mb(run.server.pid)))
    for server in servers:
        server.kill()
    run.readings_kept(reading_from_s, reading_until_s)


def _stop(server: Server) -> None:
    server.kill()
    complaints = [line for line in server.log.read_text().splitlines() if " INFO " not in line]
    if complaints:
        print(f"  {len(complaints)} lines of warnings in {server.log.name}, the last:")
        print(*complaints[-5:], sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", type=int, nargs="+", default=[10_000])
    parser.add_argument(
        "--seconds", type=float, default=300, help="for how long CPU is measured (default: 300)"
    )
    parser.add_argument(
        "--patience", type=float, default=900, help="the longest wait, in seconds (default: 900)"
    )
    parser.add_argument(
        "--postgres", action="store_true", help="two servers on a PostgreSQL that it starts"
    )
    parser.add_argument(
        "--warm", action="store_true", help="start from a checkpoint, which shortens the run"
    )
    parser.add_argument(
        "--keep",
        type=Path,
        metavar="DIR",
        help="keep SQLite ledgers here, to seed sooner next time",
    )
    args = parser.parse_args()
    for gpus in args.gpus:
        with contextlib.ExitStack() as stack:
            measure(gpus, args, stack)


if __name__ == "__main__":
    main()
