"""Metric families in Prometheus's text format. What is unknown has no sample.

prometheus_client makes an object of each sample, which takes seconds for a large fleet.
"""

from collections.abc import Iterable, Sequence
from itertools import compress

import msgspec

from thermoledger.net.metric_format import escaped

DEVICE_LABELS = ("id", "host")
Samples = tuple[Sequence[str], Sequence[float | None]]  # each one's `label_text`, and its value


def device_labels(device_id: str, host: str | None) -> str:
    return f'host="{escaped(host or "")}",id="{escaped(device_id)}"'


def label_text(names: Sequence[str], values: Sequence[str]) -> str:
    pairs = sorted(zip(names, values, strict=True))
    return ",".join([f'{name}="{escaped(value)}"' for name, value in pairs])


def gauge(
    name: str,
    purpose: str,
    labels: tuple[str, ...],
    rows: Iterable[tuple[Sequence[str], float | None]],
) -> str:
    known = [
        (label_text(labels, values), float(value)) for values, value in rows if value is not None
    ]
    return family(name, purpose, [([own for own, _ in known], [value for _, value in known])])


def family(name: str, purpose: str, samples: Iterable[Samples], kind: str = "gauge") -> str:
    name = f"thermoledger_{name}"
    pieces = [f"# HELP {name} {purpose}\n# TYPE {name} {kind}"]
    for labels, values in samples:
        # JSON spells numbers as Prometheus does, several times quicker than `repr`; NaN is null.
        encoded = msgspec.json.encode(values).decode()
        numbers = encoded[1:-1].split(",") if values else []
        if "null" in encoded:
            known = [number != "null" for number in numbers]
            labels, numbers = list(compress(labels, known)), list(compress(numbers, known))
        if list(labels) == [""]:
            pieces.append(f"\n{name} {numbers[0]}")
            continue
        # Four pieces to a line, joined once: no string is made for any one line.
        lines = [f"\n{name}{{", "", "} ", ""] * len(numbers)
        lines[1::4], lines[3::4] = labels, numbers
        pieces += lines
    pieces.append("\n")
    return "".join(pieces)
