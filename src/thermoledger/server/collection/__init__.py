"""Finding sources and reading them."""
