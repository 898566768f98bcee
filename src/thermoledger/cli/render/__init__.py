"""Results as text for a terminal, JSON or CSV."""
