"""A period's review: what heat cost, which jobs it hit, and which nodes to open."""
