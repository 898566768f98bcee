import pytest

from thermoledger.cli.main import main


@pytest.fixture
def state_dir(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def run(state_dir, capsys):
    """Runs a command on the test's ledger, and returns its status and all that it printed."""

    def run(*words):
        status = main([*map(str, words), "--state-dir", str(state_dir)])
        return status, "".join(capsys.readouterr())

    return run
