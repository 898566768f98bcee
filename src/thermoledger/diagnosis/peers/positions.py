"""Temperature gradients along racks and loops, and each GPU's time in each slot."""

from collections.abc import Mapping, Sequence
from itertools import groupby

import msgspec
import numpy as np

from thermoledger.diagnosis.daily.observation import Observation
from thermoledger.diagnosis.findings import brief
from thermoledger.diagnosis.peers.places import Place, grouped, groups_in
from thermoledger.diagnosis.thermal.grid import middle


class Step(msgspec.Struct, frozen=True):
    step: float  # a height, or an order on the loop
    offset_k: float  # from the median GPU of the same model, at matched power
    devices: int


class Gradient(msgspec.Struct, frozen=True):
    along: str  # rack or loop
    name: str
    k_per_step: float
    points: list[Step]

    @property
    def span_k(self) -> float:
        return self.k_per_step * (self.points[-1].step - self.points[0].step)

    @property
    def ends(self) -> str:
        return "bottom to top" if self.along == "rack" else "first to last"


class Stay(msgspec.Struct, frozen=True):
    """One device's time in one slot, to the day."""

    device_id: str
    host: str | None
    index: int | None
    first_s: float
    last_s: float
    mean_c: float | None
    wear_hours: float
    resistance_k_per_w: float | None
    inlet_c: float | None  # effective


def gradients(places: Sequence[Place], offset_k: Mapping[int, float]) -> list[Gradient]:
    found = []
    for along, key in (("rack", "height"), ("loop", "loop_order")):
        step_of = {row: getattr(places[row].position, key) for row in offset_k}
        for rows in groups_in(along, places, offset_k):
            points = [
                Step(step, round(middle(np.array([offset_k[r] for r in at])), 1), len(at))
                for step, at in sorted(grouped(rows, step_of.get).items())
            ]
            if len(points) > 1:
                name = places[rows[0]].name_in(along) or ""
                found.append(Gradient(along, name, brief(_slope(points)), points))
    return sorted(found, key=lambda gradient: (gradient.along, gradient.name))


def stays_of(device_id: str, observations: Sequence[Observation]) -> list[Stay]:
    stays = []
    for (host, index), group in groupby(observations, lambda o: (o.host, o.index)):
        days = list(group)
        covered_s = sum(o.covered_s for o in days)
        degree_s = sum(o.covered_s * (o.mean_c or 0) for o in days)
        models = np.array([(o.model.resistance_k_per_w, o.model.inlet_c) for o in days if o.model])
        stays.append(
            Stay(
                device_id,
                host,
                index,
                days[0].first_s,
                days[-1].last_s,
                mean_c=brief(degree_s / covered_s) if covered_s else None,
                wear_hours=brief(sum(o.wear_hours or 0 for o in days)),
                resistance_k_per_w=brief(middle(models[:, 0])) if len(models) else None,
                inlet_c=brief(middle(models[:, 1])) if len(models) else None,
            )
        )
    return stays


def _slope(points: list[Step]) -> float:
    steps = np.array([point.step for point in points])
    steps = steps - steps.mean()
    return float(steps @ np.array([point.offset_k for point in points]) / (steps @ steps))
