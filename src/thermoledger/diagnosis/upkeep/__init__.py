"""Fatigue budgets and the maintenance calendar."""
