"""The order of a live sweep. It acts only through a rig, so a simulated one runs the same code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from thermoledger.measure.runs import Run
from thermoledger.measure.tuning.points import UNITS, Lever, Sweep
from thermoledger.measure.tuning.visits import Phase, Visit, Work, loaded_clock_mhz, points_of
from thermoledger.model import channels
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.words import duration

# Down and up again, twice: each setting's visits then have the same mean time, and half follow a
# higher setting and half a lower, so neither a drifting room nor a warming box favours any.
PASSES = 4
_WARM_UP_SHARE = 0.07
_SHARES_OF_HIGHEST = tuple(twelfths / 12 for twelfths in range(11, 5, -1))
_STEPS: dict[Lever, int] = {"clock_mhz": 15, "power_limit_w": 5}
_MIN_BUSY_PCT = 20.0
_HELD_LOWER = 0.9


class TooHot(ThermoledgerError):
    """The rig stopped the load. The message says which sensor read what."""

    def __init__(self, message: str, work: Work) -> None:
        super().__init__(message)
        self.work = work


class Rig(Protocol):
    def set_cap(self, setting: float | None) -> None:
        """None leaves the GPUs as they were found."""

    def work(self, phase: Phase, seconds: float) -> Work:
        """Run the load for at least this long. Raises TooHot."""

    def cool_down(self) -> None: ...

    def runs(self) -> list[Run]:
        """Every reading so far."""


@dataclass(frozen=True, slots=True)
class Plan:
    lever: Lever
    lowest: float  # that the GPUs take
    highest: float  # the present power limit, or the clock that they state as their highest
    duration_s: float
    phases: tuple[Phase, ...] = ("main",)
    settings: Sequence[float] = ()  # none is steps of a twelfth, down to half


def run_sweep(rig: Rig, plan: Plan, tell: Callable[[str], None]) -> Sweep:
    return _Procedure(rig, plan, tell).run()


class _Procedure:
    def __init__(self, rig: Rig, plan: Plan, tell: Callable[[str], None]) -> None:
        self._rig = rig
        self._plan = plan
        self._tell = tell
        self._sweep = Sweep(lever=plan.lever, points=[], too_hot=[], notes=[])
        self._visits: list[Visit] = []
        self._settings: list[float] = []  # those still in use, the highest first
        self._uncapped = plan.highest

    def run(self) -> Sweep:
        warm_up, busy_ids = self._warm_up()
        visit_s = (1 - _WARM_UP_SHARE) * self._plan.duration_s / PASSES / len(self._settings)
        for number in range(PASSES):
            order = self._settings[:: -1 if number % 2 else 1]
            for setting in order:
                if setting in self._settings:
                    self._visit(setting, visit_s, f"pass {number + 1} of {PASSES}")
            spent_s = self._visits[-1].work.end_s - warm_up.start_s if self._visits else 0.0
            if number == 1 and spent_s > 0.8 * self._plan.duration_s:
                self._note(f"Two passes took {duration(spent_s)}, so two more were left out.")
                break
        self._rig.set_cap(None)
        runs = [run for run in self._rig.runs() if run.device.id in busy_ids]
        self._sweep.points = points_of(self._visits, runs)
        self._note_idle_caps()
        return self._sweep

    def _warm_up(self) -> tuple[Work, set[str]]:
        """Brings the box near its working heat, and shows which GPUs work and at what clock."""
        plan, refusal = self._plan, None
        warm_up_s = _WARM_UP_SHARE * plan.duration_s
        self._tell(f"warming up for {duration(warm_up_s)}")
        try:
            work = self._rig.work(plan.phases[0], warm_up_s)
        except TooHot as error:
            work, refusal = error.work, error
        runs = self._rig.runs()
        loads = [run.mean(channels.UTILIZATION_PCT, work.moments_s()) for run in runs]
        busy = [
            r for r, pct in zip(runs, loads, strict=True) if pct is None or pct >= _MIN_BUSY_PCT
        ]
        if not busy:
            self._note("No GPU here was busy under this load. Does it run on this machine's GPUs?")
        if plan.lever == "clock_mhz":
            self._uncapped = loaded_clock_mhz([work], busy or runs) or plan.highest
        self._settings = [self._uncapped, *self._caps()]
        if refusal:
            self._back_off(self._uncapped, refusal)
        return work, {run.device.id for run in busy or runs}

    def _caps(self) -> list[float]:
        plan, step = self._plan, _STEPS[self._plan.lever]
        usual = [step * round(self._uncapped * share / step) for share in _SHARES_OF_HIGHEST]
        caps = {cap for cap in plan.settings or usual if plan.lowest <= cap < self._uncapped}
        if not caps:
            raise ThermoledgerError(
                f"there is no setting to try from {self._words(plan.lowest)} up to the "
                f"{self._words(self._uncapped)} that the GPUs run at"
            )
        if left_out := sorted(set(plan.settings) - caps - {self._uncapped}):
            self._note(f"Left out as not below {self._words(self._uncapped)}: {left_out[0]:g} up.")
        return sorted(caps, reverse=True)

    def _visit(self, setting: float, seconds: float, place: str) -> None:
        self._rig.set_cap(None if setting == self._uncapped else setting)
        phases = self._plan.phases
        try:
            done = [Visit(setting, p, self._rig.work(p, seconds / len(phases))) for p in phases]
        except TooHot as error:
            self._back_off(setting, error)
            return
        self._visits += done
        speeds = " and ".join(f"{visit.work.speed:,.4g}" for visit in done)
        self._tell(f"{place}, {self._words(setting)}: {speeds} a second")

    def _back_off(self, setting: float, error: TooHot) -> None:
        """Gives up this setting and every higher one."""
        self._sweep.too_hot += [each for each in self._settings if each >= setting]
        self._settings = [each for each in self._settings if each < setting]
        self._visits = [visit for visit in self._visits if visit.setting < setting]
        if not self._settings:
            raise ThermoledgerError(
                f"it gets too hot even at {self._words(setting)}: {error}. Check its cooling, or "
                "name lower settings."
            )
        self._note(f"It got too hot at {self._words(setting)}: {error}. Only lower settings count.")
        self._rig.set_cap(self._settings[-1])
        self._rig.cool_down()

    def _note_idle_caps(self) -> None:
        if self._plan.lever != "clock_mhz":
            return
        for point in self._sweep.points:
            if point.clock_mhz and point.clock_mhz < _HELD_LOWER * point.setting:
                self._note(
                    f"At {self._words(point.setting)} the clock read {point.clock_mhz:g} MHz: the "
                    "power limit, heat or a guard held it lower."
                )

    def _note(self, note: str) -> None:
        self._tell(note)
        self._sweep.notes.append(note)

    def _words(self, setting: float) -> str:
        return f"{setting:g} {UNITS[self._plan.lever]}"
