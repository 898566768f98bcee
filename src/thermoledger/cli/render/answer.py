"""The sentence with which `report` and `status` open."""

from collections import Counter
from collections.abc import Sequence

from thermoledger.control.figures import DeviceFigures
from thermoledger.control.triage import Level
from thermoledger.model.words import counted, device_label, first_few

_NAMED = 3


def answer(ranked: Sequence[DeviceFigures], levels: Sequence[Level]) -> str:
    """For devices in the order of their verdicts, and the level of each."""
    judged = [
        (figures, level)
        for figures, level in zip(ranked, levels, strict=True)
        if not (figures.retired and figures.present)
    ]
    if not judged:
        return "No GPU is in service."
    has_gpus = any(figures.device.kind == "gpu" for figures, _ in judged)
    kind, noun = ("gpu", "GPU") if has_gpus else ("host", "host")
    counts = Counter(level for figures, level in judged if figures.device.kind == kind)
    pressing = [figures for figures, level in judged if level in ("critical", "attention")]
    unknown, total = counts["unknown"], counts.total()
    if pressing:
        critical = sum(level == "critical" for _, level in judged)
        lead = _who_needs_attention(pressing, critical, kind, counted(total, noun))
    elif unknown == total:
        whose = f"all {counted(total, noun)}" if total > 1 else f"the {noun}"
        return f"The state of {whose} is unknown."
    else:
        lead = f"None of {counted(total, noun)} needs" if total > 1 else f"The {noun} needs no"
        if unknown:
            lead = f"No {noun} is known to need"
        lead = f"{lead} attention. {_hottest(judged)}".strip()
    return f"{lead} The state of {counted(unknown, noun)} is unknown." if unknown else lead


def _who_needs_attention(
    pressing: Sequence[DeviceFigures], critical: int, kind: str, total: str
) -> str:
    names = first_few([device_label(figures.device) for figures in pressing], _NAMED)
    if len(pressing) == 1:
        return f"{names} is critical." if critical else f"{names} needs attention."
    own = sum(figures.device.kind == kind for figures in pressing)
    subjects = [f"{own:,} of {total}"] if own else []
    if hosts := len(pressing) - own:
        subjects.append(counted(hosts, "host"))
    sentence = f"{' and '.join(subjects)} need attention: {names}."
    if critical:
        sentence += f" {critical:,} of them {'is' if critical == 1 else 'are'} critical."
    return sentence


def _hottest(judged: Sequence[tuple[DeviceFigures, Level]]) -> str:
    peaks = (
        (sensor.peak_c, name, figures)
        for figures, _ in judged
        for name, sensor in figures.period.sensors.items()
        if "/" not in name
    )
    if (hottest := max(peaks, key=lambda peak: peak[0], default=None)) is None:
        return ""
    peak_c, name, figures = hottest
    highest = f"highest reading was {peak_c:.0f} °C ({device_label(figures.device)}, {name})."
    if warm := sum(level == "warm" for _, level in judged):
        who = counted(warm, "device") if len(judged) > 1 else "It"
        return f"{who} ran above a threshold; the {highest}"
    return f"The {highest}"
