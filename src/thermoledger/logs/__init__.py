"""Saved logs: files → text → rows → each device's readings in time order."""
