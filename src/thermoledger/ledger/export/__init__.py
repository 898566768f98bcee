"""The ledger's readings, summaries and events as tables, and those as CSV or Parquet files."""
