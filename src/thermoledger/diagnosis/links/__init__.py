"""Errors on the links between GPUs."""
