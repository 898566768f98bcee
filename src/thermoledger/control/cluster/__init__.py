"""What to tell Alertmanager, load balancers and cluster schedulers."""
