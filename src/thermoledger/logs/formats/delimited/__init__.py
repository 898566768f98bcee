"""Text tables: CSV in its many spellings, and columns aligned with spaces."""
