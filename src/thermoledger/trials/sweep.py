"""A live sweep: the procedure, run on this machine's GPUs, load and sensors."""

import time
from collections.abc import Callable, Sequence

from thermoledger.measure.runs import Run, runs_of
from thermoledger.measure.tuning.procedure import TooHot
from thermoledger.measure.tuning.visits import Phase, Work
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.words import device_label, duration
from thermoledger.trials.caps import Caps
from thermoledger.trials.loads import Load
from thermoledger.trials.recorder import Recorder

COOLED_BY_K = 8.0
LONGEST_COOLING_S = 600.0
_COOLING_CHECK_S = 0.2


class LiveRig:
    def __init__(
        self,
        caps: Caps,
        load: Load,
        recorder: Recorder,
        uuids: Sequence[str],
        tell: Callable[[str], None],
    ) -> None:
        self._caps = caps
        self._load = load
        self._recorder = recorder
        self._uuids = uuids
        self._tell = tell
        if not self.runs():
            raise ThermoledgerError("--source reads none of the GPUs that the sweep would cap")

    def set_cap(self, setting: float | None) -> None:
        self._caps.set(setting)

    def work(self, phase: Phase, seconds: float) -> Work:
        start_s, started_s = time.time(), time.monotonic()

        def done(amount: float) -> Work:
            return Work(start_s, start_s + time.monotonic() - started_s, amount)

        def check() -> None:
            if silent := self._recorder.silent_gpus():
                raise ThermoledgerError(f"{device_label(silent[0])} stopped giving a temperature")
            if reading := self._recorder.too_hot():
                raise TooHot(str(reading), done(0.0))

        return done(self._load.run(phase, seconds, check))

    def cool_down(self) -> None:
        self._tell(f"waiting for it to cool by {COOLED_BY_K:g} K")
        deadline_s = time.monotonic() + LONGEST_COOLING_S
        while reading := self._recorder.too_hot(COOLED_BY_K):
            if time.monotonic() > deadline_s:
                raise ThermoledgerError(
                    f"after {duration(LONGEST_COOLING_S)} without the sweep's load, {reading}"
                )
            time.sleep(_COOLING_CHECK_S)

    def runs(self) -> list[Run]:
        return [run for run in runs_of(self._recorder.series()) if run.device.id in self._uuids]
