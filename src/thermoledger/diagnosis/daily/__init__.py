"""Reducing each day of readings to the little that diagnosis keeps."""
