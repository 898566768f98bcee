"""The heat gate for llama-server, which has no hook of its own."""
