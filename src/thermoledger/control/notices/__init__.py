"""What is worth a notice, and when notices are sent."""
