"""Planning windows of light load."""
