"""HTTP/1.1 on the wire: reading requests and replies, and batching writes."""
