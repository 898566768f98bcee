"""One channel's running totals, over the window and over each device's life."""

import msgspec
import numpy as np

from thermoledger.live.accrual import Accrual, hold_ms
from thermoledger.live.anchor import ChannelAnchor, nothing_remaining
from thermoledger.live.table import Array, Rows, Table, whole_ms

# The second axis of every column that has a value for each period.
WINDOW, LIFETIME = 0, 1
# Figures that do not add up over time. They are counted anew with each anchor.
COUNTED = ("crossings", "cycles", "reference_cycles", "package_reference_cycles")
NO_CYCLES = msgspec.msgpack.encode({})


class ChannelTotals:
    """The window's columns hold its newer part, and `remaining` holds its oldest."""

    def __init__(self, accrual: Accrual) -> None:
        self.accrual = accrual
        blank_row: dict[str, Array | float] = {
            "last_ms": -np.inf,
            "last_value": 0.0,
            "hold_ms": 0.0,
            "totals": np.zeros((2, accrual.width)),
            "remaining": nothing_remaining(accrual),
        }
        if accrual.kind == "temperature":
            blank_row |= {
                "first_ms": np.inf,
                "high": np.full(2, -np.inf),
                "low": np.full(2, np.inf),
                "resolution_s": np.zeros(2),
                "counted": np.zeros((2, len(COUNTED))),
                "cycles_by_range": np.full(2, NO_CYCLES, object),  # packed, as few are ever read
            }
        self.table = Table(blank_row)

    def add(
        self, devices: Rows, time_ms: Array, values: Array, interval_s: Array, cut_ms: Array
    ) -> Rows:
        """Take in readings that are ordered by device and time, but for those already counted.

        Returns the devices that need a new anchor, since a reading reaches back past their cut.
        """
        table = self.table
        rows = table.rows_for(devices)
        fresh = time_ms > table["last_ms"][rows]
        fresh[1:] &= (rows[1:] != rows[:-1]) | (time_ms[1:] > time_ms[:-1])
        if not fresh.all():
            rows, time_ms, values, interval_s = (
                column[fresh] for column in (rows, time_ms, values, interval_s)
            )
        if not len(rows):
            return rows
        firsts = np.flatnonzero(np.diff(rows, prepend=-1))
        lasts, own = np.append(firsts[1:], len(rows)) - 1, rows[firsts]

        def follow(name: str, column: Array) -> Array:
            """What came before each entry. The table keeps each device's last for next time."""
            before = np.roll(column, 1)
            before[firsts], table[name][own] = table[name][own], column[lasts]
            return before

        from_ms = follow("last_ms", time_ms)
        from_value = follow("last_value", values)
        held = time_ms - from_ms <= follow("hold_ms", hold_ms(interval_s))
        is_first = np.isinf(from_ms)
        from_ms[is_first] = time_ms[is_first]
        growth = np.array(self.accrual.over(from_value, values, time_ms - from_ms, held))
        growth[:, is_first] = 0.0
        table["totals"][own] += np.add.reduceat(growth, firsts, axis=1).T[:, None, :]
        if self.accrual.kind == "temperature":
            table["first_ms"][own] = np.minimum(table["first_ms"][own], time_ms[firsts])
            for name, extreme, column in (
                ("high", np.maximum, values),
                ("low", np.minimum, values),
                ("resolution_s", np.maximum, interval_s),
            ):
                newest = extreme.reduceat(column, firsts)[:, None]
                table[name][own] = extreme(table[name][own], newest)
        read: Rows = table["device"][own]
        return read[from_ms[firsts] < cut_ms[read]]

    def install(self, device: int, anchor: ChannelAnchor | None) -> None:
        """Replace all that is known of one device. None means that it lacks this channel."""
        table = self.table
        row = table.row_of(device)
        if row is not None:
            table.clear(row)
        if anchor is None:
            return
        if row is None:
            row = int(table.rows_for(np.array([device]))[0])
        whole = anchor.lifetime
        table["last_ms"][row] = whole_ms(whole.last_s)
        table["last_value"][row] = whole.last_value
        table["hold_ms"][row] = hold_ms(whole.last_interval_s)
        table["totals"][row] = anchor.newer_totals, anchor.lifetime_totals
        table["remaining"][row] = anchor.remaining
        if self.accrual.kind != "temperature":
            return
        table["first_ms"][row] = whole_ms(whole.first_s)
        table["resolution_s"][row, WINDOW] = whole.last_interval_s
        for period, part in ((WINDOW, anchor.newer), (LIFETIME, whole)):
            if part:
                table["high"][row, period], table["low"][row, period] = part.high, part.low
                table["resolution_s"][row, period] = part.resolution_s
            if figures := anchor.figures[period]:
                table["counted"][row, period] = [getattr(figures, name) for name in COUNTED]
                packed = msgspec.msgpack.encode(figures.cycles_by_range_k)
                table["cycles_by_range"][row, period] = packed
