import itertools

import pytest

from thermoledger.logs.files import lines
from thermoledger.logs.gathering import recording, spool


@pytest.fixture
def save(tmp_path):
    numbers = itertools.count(1)

    def write(content, name=None):
        path = tmp_path / (name or f"log{next(numbers)}")
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def small_buffers(monkeypatch):
    """Makes a small file take every path that a huge one takes."""
    monkeypatch.setattr(lines, "BLOCK_BYTES", 3000)
    monkeypatch.setattr(recording, "ROWS_WORTH_A_RUN", 20)
    monkeypatch.setattr(recording, "MAX_WAITING_BYTES", 4000)
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 1000)
    monkeypatch.setattr(spool, "WINDOW_ROWS", 64)
    monkeypatch.setattr(spool, "MARK_EVERY_ROWS", 4)
