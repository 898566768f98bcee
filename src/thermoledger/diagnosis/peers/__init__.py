"""Comparing a GPU with others of its model, and with its neighbours."""
