"""The threads that run actions and hold hardware settings, and what undoes them."""
