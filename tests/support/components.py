"""Real components and real data. A missing component skips, except in CI, where it fails."""

import importlib.util
import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
DATA_DIR = Path(os.environ.get("REAL_DATA_DIR", ROOT.parent / "shared" / "data"))
TOOLS_DIR = Path(os.environ.get("TOOLS_DIR", Path.home() / ".cache" / "thermoledger-tools"))


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def require_program(name):
    folders = [
        *map(str, sorted(TOOLS_DIR.glob("*/bin"))),
        os.environ["PATH"],
        "/usr/sbin",
        *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)),
    ]
    path = shutil.which(name, path=os.pathsep.join(folders))
    return path or missing(f"{name} is not installed")


def require_module(name):
    if importlib.util.find_spec(name) is None:
        missing(f"the Python package {name} is not installed")


def real_data(relative_path):
    """Others' recordings are optional, but a folder of them that is named must be complete."""
    path = DATA_DIR / relative_path
    if not path.exists():
        stop = pytest.fail if os.environ.get("REAL_DATA_DIR") else pytest.skip
        stop(f"{relative_path} is not under {DATA_DIR} (REAL_DATA_DIR)")
    return path
