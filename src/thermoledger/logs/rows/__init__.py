"""Turns the rows that a format has found into readings."""
