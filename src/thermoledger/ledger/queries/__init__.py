"""Reading figures back from the store, or straight from readings."""
