"""Code that runs inside other gateways. It needs only the standard library and its gateway."""
