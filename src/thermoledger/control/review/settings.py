"""The `[review]` section."""

from typing import Annotated

from msgspec import Meta

from thermoledger.model.settings import Section


class ReviewSettings(Section, frozen=True):
    gpu_hour_price: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    currency: Annotated[str, Meta(max_length=8)] = ""
