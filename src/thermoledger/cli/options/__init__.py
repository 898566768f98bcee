"""Flags and inputs that several commands share."""
