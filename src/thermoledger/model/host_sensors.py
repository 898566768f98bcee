"""What a host's sensor is, by its name. The sources, the guard and the gate share these rules."""

import functools
import re

from thermoledger.model import channels

# Where an x86 CPU states none. AMD's lie between 89 and 100 °C.
DEFAULT_CPU_LIMIT_C = 100.0
# A CPU holds itself at its limit by design, so only a reading this far past it is a fault.
CPU_OVERSHOOT_K = 5.0

_CPU = re.compile(
    r"^(k10temp|k8temp|zenpower|coretemp|x86_pkg_temp|TCPU|B0D4)|_(CPU|PECI|TSI\d|SMBUSMASTER)"
)
_MARGIN = re.compile(r"t[_ .]?limit|margin", re.IGNORECASE)


@functools.lru_cache(maxsize=1024)
def is_cpu(channel: str) -> bool:
    """Whether it is an x86 CPU's own sensor. On a GB10 or a Jetson, the CPU is the board."""
    family, _, part = channel.partition("/")
    return family == channels.BOARD and bool(_CPU.search(part))


def zone_holds_temperature(zone_type: str, description: str = "") -> bool:
    """A Jetson's PMIC zone always reads 100 °C, and Grace has a zone that counts down."""
    return zone_type != "PMIC-Die" and not _MARGIN.search(f"{zone_type} {description}")
