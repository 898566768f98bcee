"""The commands, grouped by who uses them, with the purpose and examples that `--help` shows."""

import argparse
from collections.abc import Iterable
from typing import NamedTuple


class Command(NamedTuple):
    purpose: str
    examples: tuple[str, ...] = ()


class Group(NamedTuple):
    title: str
    example: str  # the name of the command whose first example stands for the group
    commands: dict[str, Command]


def _command(purpose: str, *examples: str) -> Command:
    return Command(purpose, examples)


GROUPS = (
    Group(
        "To look at your GPUs",
        "report",
        {
            "report": _command(
                "analyse logs without storing them, or review a period",
                "gpus.csv --html report.html",
                "--since 30d",
            ),
            "serve": _command(
                "record the sensors; serve the dashboard, API and metrics",
                "",
                "--source scrape:http://node-1:9400/metrics",
            ),
            "status": _command("show the ledger, worst device first", "", "--at last", "--watch"),
            "explain": _command("say why one GPU runs hot", "node-1/gpu3"),
            "doctor": _command("show what this machine can read, and how to fix the rest"),
            "demo": _command("run everything over a simulated rack"),
        },
    ),
    Group(
        "If you own a Spark or a workstation",
        "guard",
        {
            "guard": _command(
                "protect this machine from overheating",
                "--profile spark-speed --engine docker:vllm",
                "--replay gpus.csv",
            ),
            "tune": _command(
                "find the coolest clock or power cap within a speed budget",
                "--url http://127.0.0.1:8000",
                "--table sweep.csv --budget 5",
            ),
            "install": _command(
                "write systemd units for the guard and the server",
                "--profile spark-speed --engine docker:vllm --start",
            ),
            "uninstall": _command("remove those units"),
            "notify": _command("send a test notice", "ntfy://ntfy.example.com/my-topic"),
            "wait": _command("wait until this machine has cooled", "--below 60 --timeout 600"),
        },
    ),
    Group(
        "If you run racks",
        "accept",
        {
            "incidents": _command(
                "list what needs doing; acknowledge, silence or reopen one",
                "",
                "silence 7803221b --until 7d",
            ),
            "maintenance": _command(
                "list the jobs that are due, or record or void one",
                "",
                "--record repaste --device node-1/gpu3",
            ),
            "accept": _command("pass or fail each GPU on a burn-in", "-- gpu_burn 600", "burn.csv"),
            "compare": _command(
                "say whether the cooling is better, worse or the same", "before.csv after.csv"
            ),
            "headroom": _command(
                "say how much warmer each GPU can get before it throttles", "--inlet 5"
            ),
            "cooldown": _command("list, start or end a GPU's rest", "start node-1/gpu3"),
            "cluster": _command("show or undo what was changed in your cluster", "", "undo"),
        },
    ),
    Group(
        "If you serve inference or write an engine (its gate is thermoledger.gate)",
        "simulate",
        {
            "route": _command(
                "route inference requests by load and heat",
                "--backend http://node-1:8000=node-1 --ledger http://127.0.0.1:9470",
            ),
            "simulate": _command(
                "compare routing policies on a simulated fleet", "--scenario air-rack"
            ),
        },
    ),
    Group(
        "To look after the ledger",
        "import",
        {
            "import": _command(
                "add logs or Prometheus's history to the ledger",
                "gpus.csv --host node-1",
                "prometheus:http://prometheus:9090",
            ),
            "export": _command(
                "write readings, summaries or events as CSV or Parquet", "week.parquet --since 7d"
            ),
            "forget": _command("remove a device, or a period", "node-1/gpu3 --since 2h"),
            "check": _command("look for damage, and repair it", "", "--repair"),
            "backup": _command("copy the ledger to a file", "ledger.backup"),
            "restore": _command("load a backup", "ledger.backup"),
            "migrate": _command(
                "move a SQLite ledger into PostgreSQL", "--store postgresql://db/thermoledger"
            ),
        },
    ),
)
COMMANDS = {name: command for group in GROUPS for name, command in group.commands.items()}
_WIDTH = 80


class Formatter(argparse.HelpFormatter):
    """Wraps prose as usual, and keeps the indented lines of lists and examples as they are."""

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        fill = super()._fill_text
        lines = text.splitlines()
        return "\n".join(line if line[:1] == " " else fill(line, width, indent) for line in lines)


def overview() -> str:
    lines = []
    for group in GROUPS:
        lines.append(f"{group.title}:")
        lines += [f"  {name:<13}{command.purpose}" for name, command in group.commands.items()]
        lines += [*_typed(group.example, COMMANDS[group.example].examples[:1]), ""]
    return "\n".join([*lines, "`thermoledger COMMAND --help` gives its options and more examples."])


def examples(name: str) -> str:
    typed = _typed(name, COMMANDS[name].examples)
    return "\n".join(["examples:", *typed]) if typed else ""


def _typed(name: str, arguments: Iterable[str]) -> list[str]:
    commands = (f"  $ thermoledger {name} {each}".rstrip() for each in arguments)
    return [
        each if len(each) <= _WIDTH else " \\\n      --".join(each.rsplit(" --", 1))
        for each in commands
    ]
