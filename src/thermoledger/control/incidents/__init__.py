"""Findings with one cause in one place, as a short ranked list of things to do."""
