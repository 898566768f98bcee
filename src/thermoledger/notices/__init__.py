"""Tells people what happened: notices through Apprise, and a heartbeat."""
