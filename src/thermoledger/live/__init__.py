"""The head: every device's present values and window figures, kept in memory. Pure."""
