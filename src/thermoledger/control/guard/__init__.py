"""The guard's rules: its ladder, its bands and its clock governor."""
