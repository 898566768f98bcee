"""The inference servers: finding them, probing them and connecting to them."""
