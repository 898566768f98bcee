"""Reading sources over time: threads, check-ups, and what carries over between reads."""
