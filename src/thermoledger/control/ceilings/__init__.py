"""Temperature ceilings that the ledger leases to guards."""
