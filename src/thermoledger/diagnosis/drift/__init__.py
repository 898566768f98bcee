"""Slow changes against a device's or a backend's own baseline."""
