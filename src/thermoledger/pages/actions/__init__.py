"""The event log as a person reads it: whole episodes, each with its reason and its cost."""
