"""Taking readings into the store, live or from an import."""
