"""What was done: cooldowns, maintenance and cluster marks."""
