"""Gathers the readings of every file, and puts them in order by device and time."""
