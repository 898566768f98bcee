"""Damaging a ledger's records, as a failing disk would."""


def flip_a_bit(database, table, where="TRUE", values=(), *, place=0.5, bit=4):
    """In the last column of the first row that fits. Returns that row's key."""
    column, key = table.columns[-1], ", ".join(table.key)
    with database.writing() as connection:
        query = f"SELECT {key}, {column} FROM {table.name} WHERE {where} ORDER BY {key} LIMIT 1"
        *found, data = connection.execute(query, values).fetchall()[0]
        flipped = bytearray(data.encode() if isinstance(data, str) else data)
        flipped[int(place * len(flipped))] ^= 1 << bit
        new = flipped.decode() if isinstance(data, str) else bytes(flipped)
        by_key = " AND ".join(f"{name} = ?" for name in table.key)
        connection.execute(f"UPDATE {table.name} SET {column} = ? WHERE {by_key}", (new, *found))
    return tuple(found)
