"""Long lists, a page at a time."""

from collections.abc import Sequence
from typing import Annotated, TypeVar

from fastapi import Query

Page = Annotated[int, Query(ge=0)]
Item = TypeVar("Item")


def paged(items: Sequence[Item], page: int, size: int) -> tuple[Sequence[Item], dict[str, int]]:
    """A page past the end is the last one."""
    page = min(page, max(0, len(items) - 1) // size)
    return items[page * size :][:size], {"matched": len(items), "page": page, "size": size}
