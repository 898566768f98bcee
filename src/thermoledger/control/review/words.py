"""A review in sentences, for the terminal and the page alike."""

from collections.abc import Iterator

from thermoledger.control.review.review import Review
from thermoledger.model.words import counted, duration


def cost_sentences(review: Review) -> Iterator[str]:
    """The first can stand as a headline."""
    lost, waited = review.lost_gpu_hours, review.estimated_waited_gpu_hours
    if lost is None:
        yield "What heat cost is unknown: no GPU said whether it was slowed."
    else:
        yield f"Heat cost {_gpu_hours(lost)}{_money(review, review.lost_money)}."
        share = lost / review.gpu_hours if review.gpu_hours else 0.0
        if lost:
            yield (
                f"That is {share:.2%} of the {review.gpu_hours:,.0f} that were read, from "
                f"{_gpu_hours(review.throttled_gpu_hours or 0.0)} of throttling."
            )
    if assumed := review.assumed_lost_gpu_hours:
        yield f"Of the loss, {_gpu_hours(assumed)} rest on an assumed slowdown: no clock was read."
    if waited:
        yield (
            f"Other GPUs of the same jobs waited an estimated {_gpu_hours(waited)}"
            f"{_money(review, review.estimated_waited_money)} more."
        )
    if lost is not None and (silent := review.gpus_not_telling):
        yield f"It leaves out {counted(silent, 'GPU')} that did not report on throttling."
    yield f"GPUs spent {_gpu_hours(review.gpu_hours_above_threshold)} above their thresholds."


def change_sentence(review: Review) -> str:
    before, length = review.before, duration(review.until_s - review.since_s)
    if before is None:
        return f"The {length} before have no readings to compare with."
    words = f"In the {length} before, "
    if (lost := before.lost_gpu_hours) is not None:
        words += f"heat cost {_gpu_hours(lost)} of the {before.gpu_hours:,.0f} read, and "
    words += f"GPUs spent {_gpu_hours(before.gpu_hours_above_threshold)} above their thresholds."
    if change := review.lost_gpu_hours_change:
        words += f" The loss is {'up' if change > 0 else 'down'} by {_gpu_hours(abs(change))}."
    return words


def jobs_sentence(review: Review) -> str:
    if not review.job_count:
        return "The readings name no pod or Slurm job."
    if review.lost_gpu_hours is None:
        return f"It is unknown which of {counted(review.job_count, 'job')} heat hit."
    return f"Heat hit {review.hit_job_count:,} of {counted(review.job_count, 'job')}."


def _gpu_hours(hours: float) -> str:
    return f"{hours:,.{0 if hours >= 100 or not hours else 1 if hours >= 1 else 2}f} GPU-hours"


def _money(review: Review, amount: float | None) -> str:
    return "" if amount is None else f" (worth {amount:,.2f} {review.currency}".rstrip() + ")"
