"""Running diagnosis on stored history."""
