"""What the guard tells others: its events, its log, its status and its metrics."""
