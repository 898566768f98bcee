"""What the server holds in memory, and the jobs that keep it current and durable."""
