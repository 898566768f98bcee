"""HTTP clients, listen addresses and wire types.

All but `fetch` and `kubernetes` need only the standard library, so the gate can use them.
"""
