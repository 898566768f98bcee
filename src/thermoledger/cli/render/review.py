"""A period's review for a terminal."""

from datetime import datetime

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from thermoledger.cli.render.incidents import wrapped
from thermoledger.control.review.review import Review
from thermoledger.control.review.words import change_sentence, cost_sentences, jobs_sentence
from thermoledger.model.text import printable
from thermoledger.model.words import counted

_JOBS_SHOWN = 10


def review_parts(review: Review) -> list[RenderableType]:
    since, until = (
        datetime.fromtimestamp(s).astimezone() for s in (review.since_s, review.until_s)
    )
    period = f"{since:%Y-%m-%d %H:%M} to {until:%Y-%m-%d %H:%M %Z}"
    parts: list[RenderableType] = [Text(f"{counted(review.gpu_count, 'GPU')}, {period}", "bold")]
    for paragraph in (" ".join(cost_sentences(review)), change_sentence(review)):
        parts += map(Text, wrapped(paragraph))
    parts.append(Text("\nNodes to open" if review.nodes else "\nNo node needs opening.", "bold"))
    for number, node in enumerate(review.nodes, 1):
        lost = (
            f" It lost {node.lost_gpu_hours:,.1f} GPU-hours." if node.lost_gpu_hours >= 0.05 else ""
        )
        why = f"{node.host or 'This host'}. {node.reason}{lost} {node.next_step}"
        parts += map(Text, wrapped(why, f"  {number}. "))
    parts.append(Text(f"\n{jobs_sentence(review)}", "bold"))
    if review.jobs:
        parts.append(_jobs_table(review))
    if review.hit_job_count > _JOBS_SHOWN:
        parts.append(Text(f"and {review.hit_job_count - _JOBS_SHOWN:,} more, which --json lists"))
    return [*parts, Text("")]


def _jobs_table(review: Review) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("Job", overflow="fold")
    for heading in ("GPUs", "GPU-hours", "Lost", "Waited,\nestimate"):
        table.add_column(heading, justify="right")
    table.add_column("Slowest", overflow="fold")
    for job in review.jobs[:_JOBS_SHOWN]:
        hours = job.gpu_hours, job.lost_gpu_hours, job.estimated_waited_gpu_hours
        cells = job.name, str(job.gpu_count), *(f"{each:,.1f}" for each in hours), job.slowest
        table.add_row(*(Text(printable(cell)) for cell in cells))
    return table
