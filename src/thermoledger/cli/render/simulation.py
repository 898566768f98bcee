"""A simulation's results for people: the policies side by side."""

from rich import box
from rich.console import Console
from rich.table import Table

from thermoledger.model.text import printable
from thermoledger.sim.results import BASELINE, Document

_PIPED_WIDTH = 160
# Each figure's label and decimals.
FIGURES = {
    "throttle_s": ("Throttled GPU-seconds", 1),
    "worst_wear_hours": ("Worst GPU's wear, h", 2),
    "worst_minutes_above": ("Worst GPU's min > 75 °C", 1),
    "mean_reference_cycles": ("Mean fatigue, cycles", 2),
    "ttft_p99_s": ("p99 first token, s", 2),
    "latency_p50_s": ("Median latency, s", 1),
    "latency_p99_s": ("p99 latency, s", 1),
    "high_latency_p99_s": ("p99, high priority, s", 1),
    "normal_latency_p99_s": ("p99, the rest, s", 1),
    "high_throttled_steps": ("Throttled steps, high", 4),
    "normal_throttled_steps": ("Throttled steps, rest", 4),
    "energy_kwh": ("Energy, kWh", 2),
    "lowest_speed": ("Slowest backend's speed", 3),
    "cache_hit_share": ("Cache hits, share", 2),
    "cooldowns": ("Cooldowns", 1),
    "offered": ("Requests offered", 0),
    "completed": ("Requests completed", 0),
}
_SHOWN_IF_ANY = ("cache_hit_share", "cooldowns")
_COMPARED = tuple(FIGURES)[:7]


def print_results(document: Document) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    console.print(_heading(document))
    console.print(_means(document))
    if document["changes_pct"]:
        console.print(_changes(document))
    if document["trade"]:
        console.print(_trade(document["trade"]))
    for policy, figures in document["results"].items():
        if figures["completed"] < figures["offered"]:
            console.print(f"{policy} left requests unfinished, so its latencies are lower bounds.")


def _heading(document: Document) -> str:
    seeds = document["seeds"]
    trace = f", replaying {printable(document['trace'])}" if document["trace"] else ""
    runs = f"Seed {seeds[0]}; use --runs for confidence intervals."
    if len(seeds) > 1:
        runs = f"Means of seeds {seeds[0]} to {seeds[-1]}, ± their 95% confidence intervals."
    return (
        f"Simulated: {document['scenario']}, {document['gpus']} GPUs at {document['load']:.0%} "
        f"load for {document['duration_s'] / 60:.4g} minutes{trace}.\n{runs}"
    )


def _table(corner: str, columns: list[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column(corner)
    for column in columns:
        table.add_column(column, justify="right", overflow="fold")
    return table


def _means(document: Document) -> Table:
    results, margins = document["results"], document["margins"]
    table = _table("", list(results))
    for name, (label, decimals) in FIGURES.items():
        values = [figures.get(name) for figures in results.values()]
        if any(values) or (name not in _SHOWN_IF_ANY and values[0] is not None):
            cells = (_cell(results[p].get(name), margins[p].get(name), decimals) for p in results)
            table.add_row(label, *cells)
    return table


def _changes(document: Document) -> Table:
    changes, margins = document["changes_pct"], document["change_margins_pct"]
    table = _table(f"Against {BASELINE}, %", list(changes))
    for name in _COMPARED:
        cells = (_cell(changes[p][name], margins[p][name], 1, "+") for p in changes)
        table.add_row(FIGURES[name][0].split(",")[0], *cells)
    return table


def _trade(points: list[Document]) -> Table:
    names = list(points[0]["changes_pct"])
    table = _table("heat_weight", [f"{FIGURES[name][0].split(',')[0]}, %" for name in names])
    for point in points:
        changes, margins = point["changes_pct"], point["change_margins_pct"]
        cells = (_cell(changes[name], margins[name], 1, "+") for name in names)
        table.add_row(f"{point['heat_weight']:g}", *cells)
    return table


def _cell(value: float | None, margin: float | None, decimals: int, sign: str = "") -> str:
    if value is None:
        return "–"
    decimals = 0 if abs(value) >= 1000 else decimals
    text = f"{value:{sign},.{decimals}f}"
    return text if margin is None else f"{text} ±{margin:,.{decimals}f}"
