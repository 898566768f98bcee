"""The columns of `xpu-smi dump`, for Intel's GPUs."""

from thermoledger.logs.columns.names import INDEX, Meaning
from thermoledger.model import channels

_MEANINGS = {
    "deviceid": Meaning(INDEX, rank=1),
    "gpu core temperature (celsius degree)": Meaning(channels.DIE, "c"),
    "gpu memory temperature (celsius degree)": Meaning(channels.MEMORY, "c"),
    "gpu frequency (mhz)": Meaning(channels.SM_CLOCK_MHZ),
    "average % utilization of all gpu engines": Meaning(channels.UTILIZATION_PCT),
}


def meaning_of(name: str) -> Meaning | None:
    return _MEANINGS.get(name.lower())
