"""The columns of a Grafana panel's CSV, where each is named after its series' labels."""

import re
from dataclasses import replace

from thermoledger.logs.columns import identity
from thermoledger.logs.columns import names as co
from thermoledger.logs.columns.names import Meaning
from thermoledger.model import channels

_SERIES = re.compile(r"\s*([^{}]{0,200})\{(.*)\}\s*")
# Both `gpu="0"` and `"gpu": "0"`.
_LABEL = re.compile(r'\b(\w{1,100})"? *[=:] *"([^"]*)"')


def meaning_of(name: str) -> Meaning | None:
    series = _SERIES.fullmatch(name)
    labels = dict(_LABEL.findall(series[2])) if series else {}
    if not series or not labels:
        return None
    texts = _by_role(labels)
    metric = series[1].strip() or labels.get("__name__", "")
    if metric in ("", "Value") and texts.keys() & {co.INDEX, co.UUID}:
        meaning: Meaning | None = Meaning(channels.DIE, is_assumed=True)
    else:
        meaning = co.recognise(metric)
    if meaning is None or not (meaning.is_measured or meaning.role in co.LIMITS):
        return meaning if meaning and meaning.role in (co.UNCLEAR, co.MARGIN) else None
    index = re.match(identity.INDEX_PATTERN, texts.get(co.INDEX, ""))
    if not index and co.UUID not in texts and not meaning.of_host:
        return Meaning(co.UNCLEAR)  # such as node_exporter's zones, or an average over GPUs
    return replace(
        meaning,
        gpu=int(index[1]) if index else None,
        host=texts.get(co.HOST),
        uuid=texts.get(co.UUID),
        model=texts.get(co.NAME),
        is_series=True,
    )


def _by_role(labels: dict[str, str]) -> dict[str, str]:
    """The best label for each role: `Hostname` before `instance`, `gpu` before `device`."""
    known = [(meaning, value) for key, value in labels.items() if (meaning := co.recognise(key))]
    known.sort(key=lambda pair: -pair[0].rank)
    return {meaning.role: text for meaning, value in known if (text := identity.text_of(value))}
