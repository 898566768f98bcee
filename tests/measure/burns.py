import numpy as np

from tests.support.ageing import heated


def burn(seconds=400, watts=690, resistance=0.06, room_c=22, slow_s=25, limit_w=700, **columns):
    """A log's columns for one GPU: half a minute of idle, and then a steady load."""
    power_w = np.r_[np.full(30, 80.0), np.full(seconds, watts)]
    poles = (resistance / 2, 1.0), (resistance / 2, slow_s)
    own = {"temperature.gpu": np.rint(heated(power_w, 1.0, poles, room_c)), "power.draw": power_w}
    return own | ({"power.limit": limit_w} if limit_w else {}) | columns
