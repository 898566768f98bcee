"""Packaging generations, and the thermal-cycling test that anchors each one's fatigue budget.

No maker publishes a fatigue curve for these GPUs. Each anchor is a test that packages of the kind
are expected to survive, so a budget is a qualification-equivalent exposure, not a life.
"""

import re
from collections.abc import Sequence
from functools import cached_property

import msgspec

from thermoledger.history.ageing import REFERENCE_RANGE_K, reference_cycles

GENERIC = "generic"
CAUTIOUS_EXPONENT = 2.0
_CONDITION_G = "JESD47, JESD22-A104 condition G (unverified)"
_CONDITION_J = "JESD47, JESD22-A104 condition J (unverified)"


class Package(msgspec.Struct, frozen=True, dict=True):
    name: str
    models: tuple[str, ...]  # words of a device's name
    test_cycles: float
    test_low_c: float
    test_high_c: float
    source: str
    has_hbm: bool | None = None

    @cached_property
    def budget_cycles(self) -> float:
        """The test in 40↔80 °C cycles, by the law that the ledger counts with."""
        range_k = self.test_high_c - self.test_low_c
        return self.test_cycles * float(reference_cycles(range_k, self.test_high_c))

    @cached_property
    def cautious_budget_cycles(self) -> float:
        """The same by plain Coffin-Manson, which credits a harsh test far less."""
        ranges = (self.test_high_c - self.test_low_c) / REFERENCE_RANGE_K
        return min(self.test_cycles * float(ranges**CAUTIOUS_EXPONENT), self.budget_cycles)


_COWOS_S = (
    *("P100", "V100", "V100S", "A30", "A100", "A800", "H20", "H100", "H200", "H800", "GH200"),
    *("MI300A", "MI300X", "MI325X"),
)
_GDDR = (
    *("RTX", "GTX", "GeForce", "Quadro", "Radeon"),
    *("T4", "A2", "A10", "A10G", "A16", "A40", "L4", "L20", "L40", "L40S"),
)
_TSMC = "Lin et al. (TSMC), ECTC 2021, doi:10.1109/ECTC32696.2021.00125"
PACKAGES = (
    Package("cowos-s", _COWOS_S, 850, -40, 125, _CONDITION_G, has_hbm=True),
    Package(
        "cowos-l", ("B100", "B200", "B300", "GB200", "GB300"), 850, -40, 125, _CONDITION_G, True
    ),
    Package("cowos-r", (), 2500, -40, 125, _TSMC, has_hbm=True),
    Package("unified", ("GB10", "Orin", "Thor"), 2300, 0, 100, _CONDITION_J, has_hbm=False),
    Package("gddr", _GDDR, 2300, 0, 100, _CONDITION_J, has_hbm=False),
    Package(GENERIC, (), 850, -40, 125, _CONDITION_G),
)


def package_of(device_name: str | None, packages: Sequence[Package]) -> Package:
    """Whole words must match, so that an A10 is no A100."""
    name = _words(device_name or "")
    for package in packages:
        if any(_words(model) in name for model in package.models):
            return package
    return next(package for package in packages if package.name == GENERIC)


def _words(text: str) -> str:
    return f" {' '.join(re.findall('[a-z0-9]+', text.lower()))} "
