"""Finding and correcting what is wrong in the stored history."""
