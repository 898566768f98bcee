"""One module per live sensor or protocol. Saved files are read by `thermoledger.logs`."""
