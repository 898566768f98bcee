"""Real Prometheus and VictoriaMetrics, holding given samples."""

import contextlib
import json
import subprocess

from tests.support.components import require_program
from tests.support.processes import eventually, free_port, running
from thermoledger.net import http
from thermoledger.net.access import ANONYMOUS

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@contextlib.contextmanager
def prometheus(folder, series=(), *flags, config=None, access=ANONYMOUS):
    """`series` holds (metric, labels as text, [(time_s, value), ...]). Yields the URL."""
    program = require_program("prometheus")
    if series:
        # promtool rounds times down, so a tenth of a millisecond more keeps their last digit.
        lines = (
            f"{metric}{{{labels}}} {value} {time_s:.3f}1\n"
            for metric, labels, samples in series
            for time_s, value in samples
        )
        with (folder / "samples").open("w") as file:
            file.writelines(lines)
            file.write("# EOF\n")
        backfill = ("tsdb", "create-blocks-from", "--max-block-duration=500h", "openmetrics")
        command = [require_program("promtool"), *backfill, folder / "samples", folder / "data"]
        subprocess.run(command, check=True, **QUIET)
    (folder / "prometheus.yml").write_text(json.dumps(config or {}))
    address = f"127.0.0.1:{free_port()}"
    with running(
        program,
        f"--config.file={folder / 'prometheus.yml'}",
        f"--storage.tsdb.path={folder / 'data'}",
        "--storage.tsdb.retention.time=50y",
        f"--web.listen-address={address}",
        *flags,
        **QUIET,
    ):
        url = f"http://{address}"
        eventually(lambda: http.request(f"{url}/-/ready", access=access), ignoring=http.HttpError)
        yield url


@contextlib.contextmanager
def victoria_metrics(folder, series=(), *flags, access=ANONYMOUS):
    address = f"127.0.0.1:{free_port()}"
    with running(
        require_program("victoria-metrics"),
        f"-storageDataPath={folder / 'data'}",
        f"-httpListenAddr={address}",
        "-retentionPeriod=50y",
        *flags,
        **QUIET,
    ):
        url = f"http://{address}"
        eventually(lambda: http.request(f"{url}/health", access=access), ignoring=http.HttpError)
        add_to_victoria_metrics(url, series, access)
        yield url


def add_to_victoria_metrics(url, series, access=ANONYMOUS):
    lines = [
        f"{metric}{{{labels}}} {value} {round(time_s * 1000)}\n"
        for metric, labels, samples in series
        for time_s, value in samples
    ]

    def stored_count():
        http.request(f"{url}/internal/force_flush", access=access)
        export = f"{url}/api/v1/export?start=1&match[]=%7B__name__!=%22%22%7D"
        rows = http.request(export, access=access, timeout_s=60, max_bytes=1 << 30).splitlines()
        # The export writes Inf as JSON cannot, so only its times are looked at.
        return sum(row.partition(b'"timestamps"')[2].count(b",") + 1 for row in rows)

    expected = stored_count() + sum(" NaN " not in line for line in lines)  # it drops NaN
    body = "".join(lines).encode()
    http.request(
        f"{url}/api/v1/import/prometheus", method="POST", body=body, access=access, timeout_s=60
    )
    eventually(lambda: stored_count() >= expected)
