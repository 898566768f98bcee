"""What a sweep can be run under: an OpenAI-compatible engine, or any command."""

import math
import random
import re
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import msgspec

from thermoledger.actuators.system.processes import status_words
from thermoledger.measure.tuning.visits import Phase
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.words import duration
from thermoledger.net.http import Access, HttpError, get_json, post_json
from thermoledger.trials.command import CHECK_S, run_load

REQUEST_TIMEOUT_S = 600.0
TOKENS_A_SECOND = r"(?i)(\d[\d,]*\.?\d*)\s*(?:tokens?/s|tok/s|t/s|tokens per second)"
# Each is one token in every common vocabulary.
_WORDS = "time year people way day man thing woman life child world school state family group"
_QUOTED_CHARACTERS = 300

Check = Callable[[], None]  # raises when the load must stop


class Load(Protocol):
    phases: tuple[Phase, ...]
    counts_tokens: bool

    def run(self, phase: Phase, seconds: float, check: Check) -> float:
        """Work for at least this long, and return how much got done."""


@dataclass(frozen=True, slots=True)
class Requests:
    model: str | None
    streams: int
    prompt_tokens: int
    output_tokens: int


class _Cached(msgspec.Struct):
    cached_tokens: int | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int
    completion_tokens: int
    prompt_tokens_details: _Cached | None = None


class _Reply(msgspec.Struct):
    usage: _Usage


class EngineLoad:
    """Decoding is short prompts with long answers. Prefill is long prompts, answered in a token."""

    phases: tuple[Phase, ...] = ("main", "prefill")
    counts_tokens = True

    def __init__(self, url: str, requests: Requests, token: str | None) -> None:
        """Finds a form of request that the engine takes, and so refuses a wrong URL at once."""
        self._url = re.sub(r"(/v1(/(chat/)?completions)?)?/*$", "/v1", url, count=1)
        self._requests = requests
        self._access = Access(token)
        self.model = requests.model or self._first_model()
        refusals = []
        for self._route, self._extras in (
            (route, extras)
            for route in ("completions", "chat/completions")
            for extras in ({"ignore_eos": True}, {})
        ):
            try:
                self._ask(8, 1)
                return
            except HttpError as error:
                if error.status not in (400, 404, 405, 422, 501):
                    raise _explained(error) from None
                refusals.append(error)
        raise _explained(refusals[0])

    def run(self, phase: Phase, seconds: float, check: Check) -> float:
        until_s, stopped = time.monotonic() + seconds, threading.Event()
        counts: list[int] = []
        errors: list[ThermoledgerError] = []

        def stream() -> None:
            try:
                counts.append(self._tokens(phase))
                while time.monotonic() < until_s and not stopped.is_set():
                    counts.append(self._tokens(phase))
            except ThermoledgerError as error:
                errors.append(_explained(error) if isinstance(error, HttpError) else error)

        count = self._requests.streams
        threads = [threading.Thread(target=stream, daemon=True) for _ in range(count)]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                while thread.is_alive() and not errors:
                    check()
                    thread.join(CHECK_S)
        finally:
            stopped.set()
        if errors:
            raise errors[0]
        if sum(counts) <= 0:
            raise ThermoledgerError("the engine answered, but with no tokens")
        return sum(counts)

    def _tokens(self, phase: Phase) -> int:
        if phase == "main":
            return self._ask(8, self._requests.output_tokens).completion_tokens
        usage = self._ask(self._requests.prompt_tokens, 1)
        cached = usage.prompt_tokens_details and usage.prompt_tokens_details.cached_tokens
        return usage.prompt_tokens - (cached or 0)

    def _ask(self, prompt_tokens: int, output_tokens: int) -> _Usage:
        # New words every time, so that no cache of prompts can answer.
        words = " ".join(random.choices(_WORDS.split(), k=prompt_tokens))
        prompt = f"{words}\nWrite a very long story with these words."
        body: dict[str, Any] = {"model": self.model, "max_tokens": output_tokens, **self._extras}
        if self._route == "completions":
            body["prompt"] = prompt
        else:
            body["messages"] = [{"role": "user", "content": prompt}]
        url = f"{self._url}/{self._route}"
        reply = post_json(url, body, access=self._access, timeout_s=REQUEST_TIMEOUT_S)
        try:
            return msgspec.json.decode(reply, type=_Reply).usage
        except (msgspec.DecodeError, RecursionError) as error:
            raise ThermoledgerError(f"the engine's answer counts no tokens: {error}") from None

    def _first_model(self) -> str:
        try:
            return str(get_json(f"{self._url}/models", access=self._access)["data"][0]["id"])
        except HttpError as error:
            if error.status != 404:
                raise _explained(error) from None
        except (LookupError, TypeError):
            pass
        raise ThermoledgerError("the engine lists no model; check --url, or name one with --model")


def _explained(error: HttpError) -> ThermoledgerError:
    if error.status in (401, 403):
        return ThermoledgerError(f"{error}. Put the engine's API key in $THERMOLEDGER_ENGINE_TOKEN")
    said = error.body[:_QUOTED_CHARACTERS].decode(errors="replace")
    return ThermoledgerError(f"{error}; it said {said!r}" if said else str(error))


class CommandLoad:
    """Run again and again. Its speed is the last one that it prints, or else its runs a second."""

    phases: tuple[Phase, ...] = ("main",)

    def __init__(self, words: Sequence[str], speed: re.Pattern[str] | None, most_s: float) -> None:
        self._words = words
        self._speed = speed or re.compile(TOKENS_A_SECOND)
        self._most_s = most_s
        self.counts_tokens = speed is not None
        self._has_run = False

    def run(self, phase: Phase, seconds: float, check: Check) -> float:
        started_s = time.monotonic()
        speeds = [self._once(check)]
        while time.monotonic() < started_s + seconds:
            speeds.append(self._once(check))
        if not self.counts_tokens:
            return len(speeds)
        return sum(speeds) / len(speeds) * (time.monotonic() - started_s)

    def _once(self, check: Check) -> float:
        deadline_s = time.monotonic() + self._most_s

        def check_in_time() -> None:
            check()
            if time.monotonic() > deadline_s:
                raise ThermoledgerError(
                    f"the command was still running after {duration(self._most_s)}. It must do a "
                    "fixed amount of work and end; for a server, use --url"
                )

        status, output = run_load(self._words, check_in_time, show_output=False)
        ending = output.strip()[-_QUOTED_CHARACTERS:]
        if status:
            raise ThermoledgerError(f"the command {status_words(status)}, after {ending!r}")
        speed = self._printed_speed(output)
        self.counts_tokens |= speed > 0 and not self._has_run
        self._has_run = True
        if self.counts_tokens and not speed:
            raise ThermoledgerError(f"the command printed no speed; it ended with {ending!r}")
        return speed

    def _printed_speed(self, output: str) -> float:
        found = [match[1] or "" for match in self._speed.finditer(output)]
        try:
            speed = float(found[-1].replace(",", ""))
        except (IndexError, ValueError):
            return 0.0
        return speed if 0 < speed < math.inf else 0.0
