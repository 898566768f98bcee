"""A simulated month's incidents and review, against the truth: `python -m benchmarks.review`.

The month is read every ten minutes, and has a warm loop, a dry paste, a failed fan, a lost GPU and
a swap. In it, work follows the clock and jobs run in step, as the review itself assumes.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.incidents.month import DAY_S, DAYS, Month, errors_of
from tests.support.metrics_servers import prometheus
from thermoledger.control.figures_json import fleet_json, plain
from thermoledger.control.review.review import Span
from thermoledger.control.review.settings import ReviewSettings
from thermoledger.ledger.diagnosis.inputs import Setup
from thermoledger.ledger.ledger import open_ledger
from thermoledger.ledger.queries.file_report import Reporter
from thermoledger.ledger.queries.file_review import review_on
from thermoledger.ledger.queries.review import ledger_review
from thermoledger.ledger.recording.importing import import_series
from thermoledger.ledger.records.workloads import store_runs
from thermoledger.model.settings import SettingsFile


def from_readings(month, _):
    span, reporter = Span(month.start_s, month.end_s), Reporter(SettingsFile(None), {})
    fleet = review_on(month.pieces(), month.runs(), span, reporter, ReviewSettings())
    return plain(fleet_json(fleet))


def from_ledger(month, folder):
    with open_ledger(folder) as ledger:
        import_series(ledger, month.pieces(), time.time())
        store_runs(ledger.database, month.runs().take())
        started_s = time.process_time()
        fleet = ledger_review(ledger, Span(month.start_s, month.end_s), Setup(), ReviewSettings())
    print(f"The ledger's review took {time.process_time() - started_s:.1f} CPU-s")
    return plain(fleet_json(fleet))


def from_prometheus(month, folder):
    with prometheus(folder, month.samples()) as url:
        period = "--since", str(month.start_s), "--until", str(month.end_s)
        command = sys.executable, "-m", "thermoledger", "report", f"prometheus:{url}", "--json"
        return json.loads(
            subprocess.run([*command, *period], check=True, stdout=subprocess.PIPE).stdout
        )


SOURCES = {"readings": from_readings, "ledger": from_ledger, "prometheus": from_prometheus}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", nargs="+", choices=SOURCES, default=list(SOURCES))
    parser.add_argument("--seed", nargs="+", type=int, default=[0])
    parser.add_argument(
        "--shape",
        nargs=3,
        type=int,
        default=(8, 8, 8),
        metavar="N",
        help="racks, hosts in each, GPUs in each",
    )
    args = parser.parse_args()
    start_s = int(time.time() // DAY_S - DAYS) * DAY_S
    for seed in args.seed:
        month = Month(start_s, *args.shape, seed=seed)
        for name in args.source:
            with tempfile.TemporaryDirectory() as folder:
                errors = errors_of(month, SOURCES[name](month, Path(folder)), start_s)
            if errors["incidents"] == sorted(month.incidents()):
                errors["incidents"] = "the four"
            print(f"seed {seed}, {len(month.devices)} GPUs, {name}: {errors}", flush=True)


if __name__ == "__main__":
    main()
