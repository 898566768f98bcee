"""Faults that show in one device's own readings."""
