"""What the server acts on: alerts, cooldowns, load balancers and cluster nodes."""
