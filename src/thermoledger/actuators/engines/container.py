"""An engine in a container, driven through `docker` or `podman`."""

from dataclasses import dataclass

import msgspec

from thermoledger.actuators.engines.base import COMMAND_TIMEOUT_S, OBSERVE_TIMEOUT_S, UnusableEngine
from thermoledger.actuators.system.processes import output_of, require_program
from thermoledger.control.guard.engines import EngineState, Observation
from thermoledger.model.errors import ThermoledgerError


class _State(msgspec.Struct, rename="pascal"):
    running: bool
    status: str = ""
    paused: bool = False
    restarting: bool = False


class _HostConfig(msgspec.Struct, rename="pascal"):
    auto_remove: bool = False


class _Inspected(msgspec.Struct, rename="pascal"):
    id: str = ""
    state: _State | None = None  # An image of the same name has none.
    host_config: _HostConfig | None = None


@dataclass(frozen=True, slots=True)
class Container:
    program: str
    name: str

    @property
    def title(self) -> str:
        return f"the container {self.name}"

    def check(self) -> None:
        try:
            require_program(self.program)
        except ThermoledgerError:
            raise UnusableEngine(f"there is no `{self.program}` on the PATH") from None
        found = self._inspect()
        if found.state is None:
            raise UnusableEngine(f"{self.program} has no container named {self.name}")
        if found.host_config and found.host_config.auto_remove:
            raise UnusableEngine(
                f"{self.title} was started with --rm, so stopping it would remove it; create it "
                "without --rm, or name the unit that runs it as systemd:UNIT"
            )

    def observe(self) -> Observation:
        found = self._inspect()
        if found.state is None:
            state = EngineState.MISSING
        elif found.state.paused:
            state = EngineState.PAUSED
        elif found.state.status in ("stopping", "removing"):
            state = EngineState.STOPPING
        elif found.state.restarting:
            state = EngineState.STARTING
        else:
            state = EngineState.RUNNING if found.state.running else EngineState.STOPPED
        return Observation(state, found.id)

    def stop(self) -> None:
        self._run("stop", COMMAND_TIMEOUT_S)

    def start(self) -> None:
        self._run("start", COMMAND_TIMEOUT_S)

    def _inspect(self) -> _Inspected:
        try:
            answer = self._run("inspect", OBSERVE_TIMEOUT_S)
            return msgspec.json.decode(answer, type=tuple[_Inspected])[0]
        except msgspec.DecodeError as error:
            raise ThermoledgerError(f"{self.program} inspect is not understood: {error}") from None
        except ThermoledgerError as error:
            message = str(error).lower()
            if "no such object" in message or "no such container" in message:
                return _Inspected()
            if "permission denied" in message:
                raise UnusableEngine(f"this user may not use {self.program}; run as root") from None
            raise

    def _run(self, verb: str, timeout_s: float) -> str:
        words = [self.program, verb, self.name]
        return output_of(words, f"{self.program} {verb}", timeout_s=timeout_s)
