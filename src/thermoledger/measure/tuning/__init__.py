"""Finding the coolest cap within a speed budget."""
