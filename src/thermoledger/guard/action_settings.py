"""The `[[guard.actions]]` tables. The journal stores them too, to undo what a dead guard did."""

import re
from itertools import pairwise
from typing import Annotated, Any, Literal

import msgspec

from thermoledger.actuators.system.processes import split_command
from thermoledger.control.guard.ladder import Rung
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.settings import Section

Celsius = Annotated[float, msgspec.Meta(gt=0, le=150)]
Megahertz = Annotated[int, msgspec.Meta(ge=100, le=20_000)]
Percent = Annotated[int, msgspec.Meta(ge=0, le=100)]
Method = Literal["GET", "POST", "PUT", "PATCH", "DELETE"]
Trouble = Literal["warning", "critical", "blind"]
Body = dict[str, Any] | list[Any] | str


def check_command(key: str, command: str | tuple[str, ...] | None) -> None:
    try:
        if command is not None:
            split_command(command)
    except ValueError as error:
        raise ValueError(f"`{key}`: {error}") from None


def check_url(key: str, url: str | None) -> None:
    if url is None:
        return
    from thermoledger.net.urls import checked_url  # Loads TLS, which most guards never need.

    try:
        checked_url(url)
    except ThermoledgerError as error:
        raise ValueError(f"`{key}`: {error}") from None


class _Action(Section, frozen=True, kw_only=True, tag_field="type"):
    pass


class _Attempted(_Action, frozen=True, kw_only=True):
    timeout_s: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 30.0
    retries: Annotated[int, msgspec.Meta(ge=0, le=100)] = 2


class Command(_Attempted, frozen=True, kw_only=True, tag="command"):
    on: Rung
    run: str | tuple[str, ...]
    undo: str | tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        check_command("run", self.run)
        check_command("undo", self.undo)
        if self.on == "recovery" and self.undo is not None:
            raise ValueError("an action on recovery cannot have an `undo`")


class _Sent(_Attempted, frozen=True, kw_only=True):
    url: str
    headers: dict[str, str] = msgspec.field(default_factory=dict)
    token_env: str | None = None

    def __post_init__(self) -> None:
        check_url("url", self.url)
        for name, value in self.headers.items():
            if not (re.fullmatch(r"[\w-]+", name, re.ASCII) and re.fullmatch(r"[ -~]*", value)):
                raise ValueError(f"`headers`: {name!r} is not a valid HTTP header")


class Request(_Sent, frozen=True, kw_only=True, tag="http"):
    on: Rung
    method: Method = "POST"
    body: Body | None = None
    undo_url: str | None = None
    undo_method: Method | None = None
    undo_body: Body | None = None

    @property
    def has_undo(self) -> bool:
        return (self.undo_url, self.undo_method, self.undo_body) != (None, None, None)

    def __post_init__(self) -> None:
        _Sent.__post_init__(self)
        check_url("undo_url", self.undo_url)
        if self.on == "recovery" and self.has_undo:
            raise ValueError("an action on recovery cannot have an `undo_url` or `undo_body`")


class Webhook(_Sent, frozen=True, kw_only=True, tag="webhook"):
    on: Rung | None = None  # None is every rung


class StopUnit(_Attempted, frozen=True, kw_only=True, tag="stop_unit"):
    unit: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9:_.@\\-]+\Z")]
    on: Trouble = "critical"
    user: bool = False


class _OnGpus(_Action, frozen=True, kw_only=True):
    gpus: tuple[int | str, ...] = ()  # indices or UUIDs; none is all


class CapClock(_OnGpus, frozen=True, kw_only=True, tag="cap_clock"):
    on: Trouble
    mhz: Megahertz


class LimitPower(_OnGpus, frozen=True, kw_only=True, tag="limit_power"):
    on: Trouble
    watts: Annotated[float, msgspec.Meta(gt=0, le=20_000)]


class FanCurve(_OnGpus, frozen=True, kw_only=True, tag="fan_curve"):
    curve: Annotated[tuple[tuple[Celsius, Percent], ...], msgspec.Meta(min_length=1)]
    on: Trouble | Literal["always"] = "always"
    pwm: str | None = None  # a hwmon file such as …/pwm1; without it, the GPUs' own fans

    def __post_init__(self) -> None:
        for (low_c, low_pct), (high_c, high_pct) in pairwise(self.curve):
            if high_c <= low_c or high_pct < low_pct:
                raise ValueError("`curve` must rise: give [°C, percent] pairs, coolest first")


# A deed is done once on its rung. A hardware action holds a setting while its rung is in force.
Deed = Command | Request | Webhook | StopUnit
HardwareAction = CapClock | LimitPower | FanCurve
