"""A period's review for a terminal."""

from collections.abc import Iterator
from datetime import datetime

from thermoledger.cli.render.lines import Heading, aligned, heading, wrapped
from thermoledger.control.review.jobs import HitJob
from thermoledger.control.review.review import Review
from thermoledger.control.review.words import change_sentence, cost_sentences, jobs_sentence
from thermoledger.model.text import printable
from thermoledger.model.words import counted

_JOBS_SHOWN = 10
_JOB_HEADERS = ("Job", "GPUs", "GPU-\nhours", "Lost", "Waited,\nestimate", "Slowest")


def review_lines(review: Review) -> Iterator[str]:
    since, until = (
        datetime.fromtimestamp(s).astimezone() for s in (review.since_s, review.until_s)
    )
    period = f"{since:%Y-%m-%d %H:%M} to {until:%Y-%m-%d %H:%M %Z}"
    yield Heading(f"{counted(review.gpu_count, 'GPU')}, {period}")
    yield from wrapped(" ".join(cost_sentences(review)))
    yield from wrapped(change_sentence(review))
    yield from ("", Heading("Nodes to open" if review.nodes else "No node needs opening."))
    for number, node in enumerate(review.nodes, 1):
        hours = node.lost_gpu_hours
        lost = f" It lost {hours:,.1f} GPU-hours." if hours >= 0.05 else ""
        why = f"{node.host or 'This host'}. {node.reason}{lost} {node.next_step}"
        yield from wrapped(why, f"  {number}. ")
    yield from ("", *heading(jobs_sentence(review)))
    if shown := review.jobs[:_JOBS_SHOWN]:
        yield from aligned(_JOB_HEADERS, list(map(_cells, shown)), left=("Job", "Slowest")).lines
    if more := review.hit_job_count - len(shown):
        yield f"and {more:,} more, which --json lists"
    yield ""


def _cells(job: HitJob) -> list[str]:
    hours = job.gpu_hours, job.lost_gpu_hours, job.estimated_waited_gpu_hours
    numbers = str(job.gpu_count), *(f"{each:,.1f}" for each in hours)
    return [printable(job.name), *numbers, printable(job.slowest)]
