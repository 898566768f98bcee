"""The columns of Weights & Biases' system metrics, from a chart's CSV or from its API."""

import re

from thermoledger.logs.columns import identity
from thermoledger.logs.columns import names as co
from thermoledger.logs.columns.names import Meaning
from thermoledger.model import channels

_COLUMN = re.compile(r"(?:(.*) - )?system[./]gpu\.(process\.)?(\d{1,5})\.(\w+?)(__MIN|__MAX)?")
_TIMES = ("Relative Time (Process)", "Relative Time (Wall)")
_ROLES = {
    "temp": channels.DIE,
    "powerWatts": channels.POWER_W,
    "gpu": channels.UTILIZATION_PCT,
    "smClock": channels.SM_CLOCK_MHZ,
    "enforcedPowerLimitWatts": "power_limit_w",
    "correctedMemoryErrors": channels.ECC_CORRECTED,
    "uncorrectedMemoryErrors": channels.ECC_UNCORRECTED,
}


def meaning_of(name: str) -> Meaning | None:
    """A run counts as a host, since nothing says where it ran."""
    if name in _TIMES:
        return Meaning(co.TIME, "s", rank=50)
    column = _COLUMN.fullmatch(name)
    if column is None or column[4] not in _ROLES:
        return None
    run, of_process, index, metric, extreme = column.groups()
    if of_process:
        return Meaning(co.IGNORE)  # it repeats the GPU's own column
    if extreme:
        return Meaning(co.UNCLEAR if co.looks_important(metric) else co.IGNORE)
    return Meaning(_ROLES[metric], gpu=int(index), host=identity.text_of(run))
