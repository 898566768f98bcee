"""Work that a thread repeats for an object, without keeping that object alive."""

import time
import weakref
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def repeat_while_alive(
    reference: weakref.ref[T], work: Callable[[T], object], period_s: float
) -> None:
    while owner := reference():
        work(owner)
        del owner
        time.sleep(period_s)
