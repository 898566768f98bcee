"""Runs one guard after another in this process: it turns signals into stops and reloads."""

import contextlib
import ctypes
import os
import queue
import signal
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from thermoledger.control.guard.ladder import Step
from thermoledger.guard.process import Ending, Guard, Handover
from thermoledger.guard.reporting.log import STANDARD_ERROR
from thermoledger.guard.settings import GuardSettings
from thermoledger.guard.state.locks import node_paths
from thermoledger.model.errors import ThermoledgerError, cause_of
from thermoledger.model.settings import SettingsFile
from thermoledger.sources.base import Source
from thermoledger.sources.registry import open_sources
from thermoledger.sources.settings import SourcesSettings


@dataclass(frozen=True, slots=True)
class Setup:
    settings: GuardSettings
    file: SettingsFile

    def open_sources(self) -> list[Source]:
        if sources := open_sources(self.settings.sources, self.file):
            return sources
        raise ThermoledgerError(
            "this machine shows no temperature sensor; see `thermoledger doctor`, or give --source"
        )


class Lifecycle:
    def __init__(self, setup: Setup, read_setup: Callable[[], Setup], state_dir: Path) -> None:
        self._setup = self._checked = setup
        self._read_setup = read_setup
        self._state_dir = state_dir
        self._endings: queue.SimpleQueue[Ending] = queue.SimpleQueue()
        self._reloads: queue.SimpleQueue[None] = queue.SimpleQueue()

    def run(self) -> bool:
        """Guards until told to stop. False if something that it had to undo then failed."""
        self._handle_signals()
        _return_spare_memory()
        self._guard = self._enter(self._setup, None)
        threading.Thread(target=self._check_reloads, name="reload", daemon=True).start()
        while True:
            guard = self._guard
            with contextlib.ExitStack() as stack:
                stack.push(guard)
                _return_spare_memory()
                guard.run()
            if guard.handover is None:
                return guard.left_cleanly
            self._replace(guard.handover)

    def _handle_signals(self) -> None:
        # A terminal that closes sends SIGHUP too. That stops the guard, unless nohup runs it.
        on_terminal = os.isatty(STANDARD_ERROR) and not _is_ignored(signal.SIGHUP)

        def hang_up(*_: object) -> None:
            if on_terminal and not os.isatty(STANDARD_ERROR):
                self._endings.put(Ending.TERMINATE)
            else:
                self._reloads.put(None)

        signal.signal(signal.SIGHUP, hang_up)
        signal.signal(signal.SIGTERM, lambda *_: self._endings.put(Ending.TERMINATE))
        if not _is_ignored(signal.SIGINT):
            signal.signal(signal.SIGINT, lambda *_: self._endings.put(Ending.INTERRUPT))
        # Ctrl-Z would leave the box unguarded, with nobody to notice.
        signal.signal(signal.SIGTSTP, signal.SIG_IGN)

    def _enter(self, setup: Setup, handover: Handover | None) -> Guard:
        settings = setup.settings
        locks = node_paths(settings.sources, armed=settings.armed, drives_gpus=settings.needs_nvml)
        return Guard(
            settings,
            setup.open_sources(),
            self._state_dir,
            host=setup.file.section("sources", SourcesSettings).local_host(),
            node_locks=locks,
            endings=self._endings,
            handover=handover,
        ).__enter__()

    def _check_reloads(self) -> None:
        """The checks can be slow, so the running guard goes on polling meanwhile."""
        while True:
            self._reloads.get()
            try:
                setup = self._read_setup()
                setup.settings.check_actions()
                for source in setup.open_sources():
                    source.close()
            except Exception as error:
                self._refuse(error)
            else:
                self._checked = setup
                self._endings.put(Ending.RELOAD)

    def _replace(self, handover: Handover) -> None:
        setup = self._checked
        try:
            self._guard = self._enter(setup, handover)
        except Exception as error:  # such as an address in use, which only trying can show
            self._guard = self._enter(self._setup, handover)
            self._refuse(error)
        else:
            self._setup = setup
            self._guard.emit(Step("reloaded", "The settings were read again, and are in force."))

    def _refuse(self, error: Exception) -> None:
        cause = cause_of(error)
        reason = f"The new settings are refused, and the old ones stay in force: {cause}."
        self._guard.emit(Step("reload_refused", reason))


def _is_ignored(number: signal.Signals) -> bool:
    return signal.getsignal(number) == signal.SIG_IGN


def _return_spare_memory() -> None:
    """Compiling modules that have no cached bytecode leaves over 10 MB in glibc's heap."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
