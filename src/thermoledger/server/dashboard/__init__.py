"""The routes behind the dashboard."""
