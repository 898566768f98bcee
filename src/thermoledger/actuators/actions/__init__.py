"""Actuators that do something once on a rung, and undo it at recovery."""
