"""A fake NVIDIA driver: a C library that the real pynvml loads, here or in a subprocess."""

import ctypes
import functools
import mmap
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from unittest import mock

import pynvml

from tests.support.components import require_program

UNSET = -(2**63)
MAX_GPUS, MAX_FIELDS, MAX_LINKS = 16, 320, 18
MEMORY_FIELD = 82

# None is "not supported". The four thresholds are in NVML's order.
DEFAULTS = {
    "listed": 1,
    "lost": 0,
    "hang": 0,
    "denied_setters": 0,
    "init_error": 0,
    "old_driver": 0,
    "die_c": 45,
    "power_mw": 120_000,
    "energy_mj": 5_000_000,
    "utilization_pct": 0,
    "reasons": 0,
    "sm_clock_mhz": 1980,
    "max_clock_mhz": 1980,
    "locked_min_mhz": 0,
    "locked_max_mhz": 0,
    "shutdown_c": None,
    "slowdown_c": None,
    "memory_max_c": None,
    "max_operating_c": None,
    "zero_margin_c": None,
    "power_limit_mw": None,
    "default_power_limit_mw": None,
    "min_power_limit_mw": None,
    "fans": 0,
    "fan_pct": None,
    "fan_manual": None,
}
KEYS = list(DEFAULTS)
THROTTLE_FIELDS = {74: 0, 269: 0, 270: 0}


def _power_limits(lowest_w, highest_w):
    return {
        "min_power_limit_mw": lowest_w * 1000,
        "power_limit_mw": highest_w * 1000,
        "default_power_limit_mw": highest_w * 1000,
    }


# Name, values, and fields by number or by (number, link).
PROFILES = {
    "h100": (
        "NVIDIA H100 80GB HBM3",
        {"zero_margin_c": 87, **_power_limits(200, 700)},
        {MEMORY_FIELD: 50, 193: -8, 194: -2, 196: 0, 5: 0, 6: 0, 142: 0, 143: 0, 91: MAX_LINKS}
        | THROTTLE_FIELDS
        | {(number, link): 0 for number in (161, 162, 163) for link in range(MAX_LINKS)},
    ),
    "gb10": (
        "NVIDIA GB10",
        {"power_mw": 12_000, "sm_clock_mhz": 2411, "max_clock_mhz": 3003, "zero_margin_c": 96},
        {MEMORY_FIELD: 0} | THROTTLE_FIELDS,
    ),
    "b200": (
        "NVIDIA B200",
        {"zero_margin_c": 90, "max_clock_mhz": 1965, **_power_limits(200, 1000)},
        {MEMORY_FIELD: 50, 193: -5, 194: -3, 196: 0, 91: MAX_LINKS}
        | THROTTLE_FIELDS
        | {(number, link): 0 for number in (208, 215) for link in range(MAX_LINKS)},
    ),
    "rtx": (
        "NVIDIA GeForce RTX 3090",
        {"shutdown_c": 98, "slowdown_c": 95, "max_operating_c": 93, "max_clock_mhz": 2100}
        | {"fans": 2, "fan_pct": 40, "fan_manual": 0, **_power_limits(100, 350)},
        THROTTLE_FIELDS,
    ),
}


class _Gpu(ctypes.Structure):
    _fields_ = (
        ("uuid", ctypes.c_char * 96),
        ("name", ctypes.c_char * 96),
        ("value", ctypes.c_int64 * len(KEYS)),
        ("field", ctypes.c_int64 * MAX_LINKS * MAX_FIELDS),
    )


_building = threading.Lock()


def _library_folder():
    with _building:  # a second thread's folder would be dropped by the cache, and so deleted
        return _build_library()


@functools.cache
def _build_library():
    folder = tempfile.TemporaryDirectory(prefix="fake-nvml-")  # the cache keeps it until exit
    keys = "-DKEYS=" + ",".join(key.upper() for key in KEYS)
    source = Path(__file__).with_suffix(".c")
    target = Path(folder.name, "libnvidia-ml.so.1")
    compiler = require_program("cc")
    subprocess.run([compiler, "-shared", "-fPIC", keys, source, "-o", target], check=True)
    return folder


class FakeNvml:
    """Give `env` to a subprocess, or enter it to put the fake behind this process's pynvml."""

    def __init__(self, folder, profile="h100", count=1):
        self._folder = Path(folder)
        self._folder.mkdir(parents=True, exist_ok=True)
        self._state = self._folder / "nvml-state"
        with self._state.open("w+b") as file:
            file.truncate(ctypes.sizeof(_Gpu) * MAX_GPUS)
            self._gpus = (_Gpu * MAX_GPUS).from_buffer(mmap.mmap(file.fileno(), 0))
        name, values, fields = PROFILES[profile]
        for gpu in range(count):
            self._gpus[gpu].uuid = self.uuid(gpu).encode()
            self._gpus[gpu].name = name.encode()
            for links in self._gpus[gpu].field:
                links[:] = [UNSET] * MAX_LINKS
            self.set(gpu, **(DEFAULTS | values))
            for field, value in fields.items():
                self.set_field(gpu, field, value)

    @property
    def env(self):
        return os.environ | {
            "FAKE_NVML_STATE": str(self._state),
            "LD_LIBRARY_PATH": _library_folder().name,
            "PATH": f"{self._folder / 'bin'}{os.pathsep}{os.environ['PATH']}",
        }

    @staticmethod
    def uuid(gpu=0):
        return f"GPU-fa4e0000-0000-4000-8000-{gpu:012x}"

    def set(self, gpu=0, **values):
        """Takes the keys of DEFAULTS, `memory_c` and `denied`. GPU 0 holds `init_error`."""
        if "memory_c" in values:
            self.set_field(gpu, MEMORY_FIELD, values.pop("memory_c"))
        if "denied" in values:
            values["denied_setters"] = values.pop("denied")
        for key, value in values.items():
            self._gpus[gpu].value[KEYS.index(key)] = _stored(value)

    def set_field(self, gpu, field, value):
        number, link = field if isinstance(field, tuple) else (field, 0)
        self._gpus[gpu].field[number][link] = _stored(value)

    def get(self, gpu, key):
        value = self._gpus[gpu].value[KEYS.index(key)]
        return None if value == UNSET else value

    def calls(self):
        """Each setter that succeeded, such as ("SetGpuLockedClocks", gpu, 300, 2200)."""
        log = self._state.with_suffix(".calls")
        rows = [line.split() for line in log.read_text().splitlines()] if log.exists() else []
        return [(name, *map(int, numbers)) for name, *numbers in rows]

    def install_nvidia_smi(self):
        """Puts an nvidia-smi that answers --query-gpu from this driver on the PATH of `env`."""
        program = self._folder / "bin" / "nvidia-smi"
        program.parent.mkdir(exist_ok=True)
        script = Path(__file__).with_name("fake_nvidia_smi.py").read_text()
        program.write_text(f"#!{sys.executable}\n{script}")
        program.chmod(0o755)

    def __enter__(self):
        library = ctypes.CDLL(str(Path(_library_folder().name, "libnvidia-ml.so.1")))
        self._patches = [
            mock.patch.dict(os.environ, self.env),
            mock.patch.object(pynvml, "nvmlLib", library),
            mock.patch.dict(pynvml._nvmlGetFunctionPointer_cache, clear=True),
        ]
        for patch in self._patches:
            patch.start()
        return self

    def __exit__(self, *_):
        for gpu in range(MAX_GPUS):
            self.set(gpu, hang=0)
        for patch in reversed(self._patches):
            patch.stop()


def _stored(value):
    return UNSET if value is None else round(value)
