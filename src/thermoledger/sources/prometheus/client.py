"""Raw samples through the query API.

`query_range` repeats a sample for up to five minutes and skips those between its steps, which
hides gaps and peaks. An instant query of a range selector returns what was stored.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar
from urllib.parse import urlencode, urlsplit

import msgspec
import numpy as np

from thermoledger.model.series import Floats
from thermoledger.net import http
from thermoledger.sources.base import SourceError
from thermoledger.sources.exporters.metrics import GPU_INFO, JOB_ID, rules_for
from thermoledger.sources.remote import Remote, source_error
from thermoledger.sources.settings import SourcesSettings

MAX_ANSWER_BYTES = 128 << 20

T = TypeVar("T")


class AnswerTooLarge(SourceError):
    """The server, or this client, refuses an answer of this size."""


@dataclass(frozen=True, slots=True)
class RawSeries:
    labels: dict[str, str]
    time_s: Floats
    values: Floats


class _Result(msgspec.Struct):
    metric: dict[str, str]
    values: msgspec.Raw = msgspec.Raw()
    value: tuple[float, str] = (0.0, "0")


class _Results(msgspec.Struct):
    result: list[_Result]


class _Answer(msgspec.Struct, Generic[T]):
    data: T
    warnings: list[str] | None = None
    is_partial: bool = msgspec.field(default=False, name="isPartial")


class _Refusal(msgspec.Struct):
    error: str


class Client:
    def __init__(self, url: str, settings: SourcesSettings, timeout_s: float) -> None:
        self.remote = Remote(url, settings)
        self._parts = urlsplit(url)
        self._selector = settings.prometheus_selector.strip()
        self._timeout_s = timeout_s

    def gpu_metrics(self, start_s: float, end_s: float) -> list[str]:
        """The names that the server has, of those that are readings."""
        span = {"start": str(max(0, math.floor(start_s))), "end": str(math.ceil(end_s))}
        names = self._call("label/__name__/values", span, _Answer[list[str]], method="GET")
        known = [name for name in names if rules_for(name) or name in (GPU_INFO, JOB_ID)]
        return sorted(name for name in known if name.isidentifier() and name.isascii())

    def samples(
        self, metrics: Iterable[str], start_s: float, end_s: float, matchers: str = ""
    ) -> list[RawSeries]:
        """From `start_s` up to, but not at, `end_s`."""
        selector = self._range(f'__name__=~"{"|".join(metrics)}"', matchers, start_s, end_s)
        found = []
        for result in self._query(selector, end_s):
            time_s, values = self._columns(result.values)
            first, stop = time_s.searchsorted((start_s, end_s))
            if first < stop:
                found.append(RawSeries(result.metric, time_s[first:stop], values[first:stop]))
        return found

    def sample_counts(
        self, metric: str, by: Iterable[str], start_s: float, end_s: float
    ) -> list[tuple[dict[str, str], float]]:
        selector = self._range(f'__name__="{metric}"', "", start_s, end_s)
        results = self._query(f"sum by ({','.join(by)}) (count_over_time({selector}))", end_s)
        return [(result.metric, float(result.value[1])) for result in results]

    def _range(self, name: str, matchers: str, start_s: float, end_s: float) -> str:
        # Servers differ on whether a range has its left edge, so this asks for a little more.
        length_s = math.ceil(end_s) - math.floor(start_s) + 1
        return f"{{{','.join(filter(None, (name, matchers, self._selector)))}}}[{length_s}s]"

    def _query(self, query: str, end_s: float) -> list[_Result]:
        # VictoriaMetrics would otherwise answer from a cache that predates any backfill.
        form = {"query": query, "time": str(math.ceil(end_s)), "nocache": "1"}
        return self._call("query", form, _Answer[_Results], method="POST").result

    def _call(self, route: str, form: dict[str, str], shape: type[_Answer[T]], method: str) -> T:
        base = self._parts.path.rstrip("/").removesuffix("/api/v1")
        encoded = urlencode(form)
        query = "&".join(filter(None, (self._parts.query, encoded if method == "GET" else "")))
        try:
            content = http.request(
                self._parts._replace(path=f"{base}/api/v1/{route}", query=query).geturl(),
                method=method,
                body=encoded.encode() if method == "POST" else None,
                headers={"Content-Type": "application/x-www-form-urlencoded"},
                access=self.remote.access(),
                timeout_s=self._timeout_s,
                max_bytes=MAX_ANSWER_BYTES,
            )
            answer = msgspec.json.decode(content, type=shape)
        except http.HttpError as error:
            raise _as_source_error(error) from None
        except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
            raise self._not_prometheus() from None
        # A partial answer, from a cluster with a store down, would be recorded as a gap.
        if answer.is_partial or answer.warnings:
            detail = f": {answer.warnings[0][:200]!r}" if answer.warnings else ""
            raise SourceError("failed", f"{self.remote.shown_url} gave a partial answer{detail}")
        return answer.data

    def _columns(self, pairs: msgspec.Raw) -> tuple[Floats, Floats]:
        """Parses [[time,"value"],...] as one flat list of numbers."""
        text = bytes(pairs).translate(None, b'[]" \t\r\n')
        try:
            time_s, values = _numbers(text).reshape(-1, 2).T
        except ValueError:
            raise self._not_prometheus() from None
        return time_s, values

    def _not_prometheus(self) -> SourceError:
        return SourceError(
            "failed",
            f"{self.remote.shown_url} does not answer as Prometheus does",
            "Give the server's base URL, such as http://HOST:9090; for an exporter, use scrape:URL",
        )


def _numbers(text: bytes) -> Floats:
    try:
        return np.array(msgspec.json.decode(b"[%b]" % text, type=list[float]))
    except msgspec.DecodeError:  # NaN and Inf are not JSON
        return np.array([float(number) for number in text.split(b",")])


def _as_source_error(error: http.HttpError) -> SourceError:
    try:
        said = msgspec.json.decode(error.body, type=_Refusal).error
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        said = ""
    reason = f"{error}: {said[-300:]!r}" if said else str(error)
    if error.status in (413, 422) or (error.status == 503 and "timed out" in said):
        return AnswerTooLarge("failed", reason, "Narrow it with [sources] prometheus_selector")
    found = source_error(error)
    return SourceError(found.fault, reason, found.fix)
