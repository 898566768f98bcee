"""Headers that concern one connection, which a proxy must not pass on."""

HOP_BY_HOP = frozenset(
    {
        b"connection",
        b"keep-alive",
        b"proxy-authenticate",
        b"proxy-authorization",
        b"proxy-connection",
        b"te",
        b"trailer",
        b"transfer-encoding",
        b"upgrade",
    }
)
MAX_HEAD_BYTES = 64 * 1024
USUAL_CONNECTION_VALUES = frozenset({b"", b"keep-alive", b"close"})


def without_named(lines: list[bytes], connection: bytes) -> list[bytes]:
    """The header lines that a `Connection` header does not name."""
    named = {name.strip() for name in connection.lower().split(b",")}
    return [line for line in lines if line.partition(b":")[0].lower() not in named]
