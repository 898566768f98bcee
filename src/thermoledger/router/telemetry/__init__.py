"""What the router tells Prometheus and the ledger about its traffic."""
