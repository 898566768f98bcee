"""What a guard, gate, router, server or operator did, and why."""

from dataclasses import dataclass, field

from thermoledger.model.errors import ThermoledgerError

MAX_EVENTS_PER_POST = 1000
MAX_IDS_IN_EVENT = 64
DRY_RUN_PREFIX = "dry_run_"
MAX_NOTE_CHARACTERS = 500


@dataclass(frozen=True, slots=True)
class Event:
    """`POST /api/v1/events` takes one as a JSON object, or a list of them."""

    time_s: float  # Unix time at which it began
    kind: str  # guard, heat_wait, cooldown, traffic, latency, maintenance, cluster
    code: str  # stable, for programs
    reason: str  # a sentence, for people
    host: str | None = None
    device_ids: tuple[str, ...] = ()
    subject: str | None = None  # what else it concerns, such as a backend's URL
    duration_s: float | None = None
    numbers: dict[str, float] = field(default_factory=dict)


def code_and_reason(code: str, reason: str, *, dry_run: bool) -> tuple[str, str]:
    """A dry run's events say so in both."""
    return (DRY_RUN_PREFIX + code, f"Dry run: {reason}") if dry_run else (code, reason)


def check_note(note: str) -> None:
    if len(note) > MAX_NOTE_CHARACTERS:
        raise ThermoledgerError(f"a note may have {MAX_NOTE_CHARACTERS} characters at most")
