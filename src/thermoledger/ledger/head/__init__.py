"""Keeping the in-memory head in step with the store and the journal."""
