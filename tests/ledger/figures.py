import msgspec
import pytest

from tests.support.series import GPU, flattened
from thermoledger.history.figures import period_figures
from thermoledger.history.periods import Period
from thermoledger.history.summary import summarise
from thermoledger.history.thresholds import Thresholds
from thermoledger.ledger.queries.status import device_status


def like_one_pass(series, **tolerance):
    """Compares equal to the flattened figures of these readings, taken in one piece."""
    figures = msgspec.to_builtins(period_figures(Period(summarise(series.tracks)), Thresholds()))
    return pytest.approx(flattened(figures), **(tolerance or {"rel": 1e-7, "abs": 2e-6}))


def lifetime(ledger, device_id=GPU.id):
    return flattened(msgspec.to_builtins(device_status(ledger, device_id, 4e9).lifetime))
