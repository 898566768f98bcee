"""Drains and weights on Slurm nodes, through scontrol.

These texts on a node are the only record of a mark, so later releases must still read them:

    Reason=thermoledger missing until 2027-01-05T13:00:00Z: GPU 1: It has sent no reading ...
    Comment=rack 7 [thermoledger weight 10+2]

If someone has set another weight meanwhile, that one becomes the base. If the note is overwritten,
the raised weight stays until Slurm is reconfigured. A drain ends with UNDRAIN, which does not
revive a node that is down.
"""

import os
import re
import subprocess
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from thermoledger.actuators.cluster.node_marks import one_line
from thermoledger.actuators.system.processes import require_program
from thermoledger.control.cluster.marks import Concern, Node
from thermoledger.model.errors import ThermoledgerError

TIMEOUT_S = 60.0
MAX_WEIGHT_STEPS = 9  # Slurm schedules more slowly with many different weights
MAX_WEIGHT = 0xFFFFFFF0

_TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"
_OWN_REASON = re.compile(r"thermoledger (\w+) until (\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ):")
_OWN_NOTE = re.compile(r" ?\[thermoledger weight (\d+)\+(\d+)\]")
# Draining a node in one of these states would overwrite its reason, or cancel what is under way.
_TAKEN = re.compile(r"DOWN|DRAIN|FAIL|FUTURE|MAINT|REBOOT|POWER|INVALID")
# These would send scontrol to another cluster than the configured one.
_DIVERTING = ("SLURM_CLUSTERS", "SLURM_CONF_SERVER", "SCONTROL_")


@dataclass(frozen=True, slots=True)
class SlurmNode:
    name: str
    aliases: tuple[str, ...]
    state: str
    weight: int
    reason: str
    comment: str


class Scontrol:
    def __init__(self, program: str, conf: str) -> None:
        require_program(program)
        path = Path(conf).expanduser().absolute()
        # Without the file, scontrol would look for a controller in DNS.
        if not path.is_file():
            raise ThermoledgerError(f"[slurm]: `conf`: {path} is not a file")
        self._program = program
        self._variables = {k: v for k, v in os.environ.items() if not k.startswith(_DIVERTING)}
        self._variables["SLURM_CONF"] = str(path)

    def nodes(self, *names: str) -> list[SlurmNode]:
        shown = self._run("--all", "show", "node", *names)
        return [_parse(record) for record in re.split(r"(?:^|\n\n)NodeName=", shown)[1:]]

    def node(self, name: str) -> SlurmNode:
        if found := self.nodes(name):
            return found[0]
        raise ThermoledgerError(f"Slurm has no node {name!r}")

    def update(self, name: str, **fields: object) -> None:
        self._run("update", f"NodeName={name}", *(f"{k}={v}" for k, v in fields.items()))

    def _run(self, *words: str) -> str:
        try:
            done = subprocess.run(
                [self._program, *words],
                env=self._variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=TIMEOUT_S,
            )
        except subprocess.TimeoutExpired:
            raise ThermoledgerError(f"scontrol gave no answer in {TIMEOUT_S:g} s") from None
        except OSError as error:
            raise ThermoledgerError(f"cannot run {self._program}: {error.strerror}") from None
        if done.returncode:
            cause = one_line((done.stderr or done.stdout).decode(errors="replace"))
            raise ThermoledgerError(f"scontrol failed: {cause}")
        return os.fsdecode(done.stdout)  # so that a comment goes back byte for byte


class SlurmDrainMarker:
    """A drain's reason says whose it is, and when it expires.

    Slurm's own ResumeAfter is not used: its timer keeps running when another owner drains the
    node again, and would end that drain too.
    """

    name = "slurm_drain"
    title = "Slurm drain"

    def __init__(self, scontrol: Scontrol, drain_s: float) -> None:
        self._scontrol = scontrol
        self._drain_s = drain_s

    def survey(self) -> list[Node]:
        return list(map(_drain_of, self._scontrol.nodes()))

    def mark_for(self, concern: Concern) -> str:
        return concern.code

    def is_due(self, node: Node, now_s: float) -> bool:
        return node.expires_s is not None and node.expires_s - now_s < self._drain_s / 2

    def put(self, name: str, concern: Concern, now_s: float) -> bool:
        if self._drain(name).taken:
            return False
        until = datetime.fromtimestamp(now_s + self._drain_s, UTC).strftime(_TIME_FORMAT)
        reason = f"thermoledger {concern.code} until {until}: {one_line(concern.reason)}"
        self._scontrol.update(name, State="DRAIN", Reason=reason)
        return True

    def lift(self, name: str) -> None:
        try:
            if self._drain(name).mark:
                self._scontrol.update(name, State="UNDRAIN")  # RESUME would revive a down node
        except ThermoledgerError:
            # Slurm refuses a second UNDRAIN, as when the server and `cluster undo` meet.
            if self._drain(name).mark:
                raise

    def _drain(self, name: str) -> Node:
        return _drain_of(self._scontrol.node(name))


class SlurmWeightMarker:
    """The node's comment notes the weight that it had, and what was added."""

    name = "slurm_weight"
    title = "Slurm weight"

    def __init__(self, scontrol: Scontrol, step_minutes: float) -> None:
        self._scontrol = scontrol
        self._step_minutes = step_minutes

    def survey(self) -> list[Node]:
        return [
            Node(
                name=node.name,
                aliases=node.aliases,
                mark=f"+{_added(node)}" if _OWN_NOTE.search(node.comment) else None,
                taken=node.weight - _added(node) > MAX_WEIGHT - MAX_WEIGHT_STEPS,
            )
            for node in self._scontrol.nodes()
        ]

    def mark_for(self, concern: Concern) -> str:
        return f"+{self._steps(concern)}"

    def is_due(self, node: Node, now_s: float) -> bool:
        return False

    def put(self, name: str, concern: Concern, now_s: float) -> bool:
        node, steps = self._scontrol.node(name), self._steps(concern)
        base, others = node.weight - _added(node), _OWN_NOTE.sub("", node.comment)
        comment = f"{others}{' ' if others else ''}[thermoledger weight {base}+{steps}]"
        self._scontrol.update(name, Weight=base + steps, Comment=comment)
        return True

    def lift(self, name: str) -> None:
        node = self._scontrol.node(name)
        if _OWN_NOTE.search(node.comment):
            weight = {"Weight": node.weight - added} if (added := _added(node)) else {}
            self._scontrol.update(name, Comment=_OWN_NOTE.sub("", node.comment), **weight)

    def _steps(self, concern: Concern) -> int:
        return min(MAX_WEIGHT_STEPS, int((concern.debt_minutes or 0.0) // self._step_minutes))


def _added(node: SlurmNode) -> int:
    """Nothing, once an operator or a reconfiguration has set another weight."""
    note = _OWN_NOTE.search(node.comment)
    return int(note[2]) if note and int(note[1]) + int(note[2]) == node.weight else 0


def _drain_of(node: SlurmNode) -> Node:
    own = _OWN_REASON.match(node.reason) if "DRAIN" in node.state else None
    if not own:
        return Node(name=node.name, aliases=node.aliases, taken=bool(_TAKEN.search(node.state)))
    try:
        expires_s = datetime.fromisoformat(own[2]).timestamp()
    except ValueError:
        expires_s = 0.0
    return Node(name=node.name, aliases=node.aliases, mark=own[1], expires_s=expires_s)


def _parse(record: str) -> SlurmNode:
    def word(key: str) -> str:
        found = re.search(rf"\s{key}=(\S+)", record)
        return found[1] if found else ""

    def text(key: str) -> str:
        found = re.search(rf"\n   {key}=(.*?)(?=\n   [A-Z]\w*=|\n*\Z)", record, re.DOTALL)
        return found[1] if found else ""

    name = record.split(maxsplit=1)[0]
    if not (word("Weight").isdecimal() and word("State")):
        raise ThermoledgerError(f"scontrol shows no state or weight for {name!r}")
    aliases = tuple(filter(None, (word("NodeHostName"), word("NodeAddr"))))
    weight = int(word("Weight"))
    return SlurmNode(name, aliases, word("State"), weight, text("Reason"), text("Comment"))
