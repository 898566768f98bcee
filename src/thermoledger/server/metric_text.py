"""Metric families in Prometheus's text format. What is unknown has no sample.

prometheus_client makes an object of each sample, which takes seconds for a large fleet.
"""

from collections.abc import Iterable, Sequence

import msgspec

DEVICE_LABELS = ("id", "host")
Samples = tuple[Sequence[str], Sequence[float | None]]  # each one's `label_text`, and its value

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def device_labels(device_id: str, host: str | None) -> str:
    return f'host="{(host or "").translate(_ESCAPES)}",id="{device_id.translate(_ESCAPES)}"'


def label_text(names: Sequence[str], values: Sequence[str]) -> str:
    pairs = sorted(zip(names, values, strict=True))
    return ",".join([f'{name}="{value.translate(_ESCAPES)}"' for name, value in pairs])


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
    lines = [f"# HELP {name} {purpose}\n# TYPE {name} {kind}\n"]
    for labels, values in samples:
        # JSON spells numbers as Prometheus does, several times quicker than `repr`; NaN is null.
        numbers = msgspec.json.encode(values).decode()[1:-1].split(",") if values else []
        lines += [
            f"{name}{{{own}}} {number}\n" if own else f"{name} {number}\n"
            for own, number in zip(labels, numbers, strict=True)
            if number != "null"
        ]
    return "".join(lines)
