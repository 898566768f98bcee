"""However the bytes are split, the readers give the same result."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from thermoledger.router.wire.request_reader import RequestReader
from thermoledger.router.wire.response_reader import BadResponse, ResponseReader

START = b"POST /v1/completions HTTP/1.1\r\nHost: x\r\n"
CHUNKED = START + b"Transfer-Encoding: chunked\r\n\r\n"
H2C = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\n"
MALFORMED = {
    "both framings": START + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    "both, reversed": START + b"Transfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n\r\n",
    "two lengths": START + b"Content-Length: 2\r\nContent-Length: 3\r\n\r\n{} ",
    "same length twice": START + b"Content-Length: 2\r\nContent-Length: 2\r\n\r\n{}",
    "list of lengths": START + b"Content-Length: 2, 2\r\n\r\n{}",
    "signed length": START + b"Content-Length: +2\r\n\r\n{}",
    "negative length": START + b"Content-Length: -2\r\n\r\n{}",
    "hex length": START + b"Content-Length: 0x2\r\n\r\n{}",
    "empty length": START + b"Content-Length:\r\n\r\n{}",
    "overflowing length": START + b"Content-Length: " + b"9" * 30 + b"\r\n\r\n{}",
    "space before colon": START + b"Content-Length : 2\r\n\r\n{}",
    "folded header": START + b"X-A: b\r\n c\r\n\r\n",
    "bare line feed": START + b"X-A: b\nContent-Length: 2\r\n\r\n{}",
    "bare carriage return": START + b"X-A: b\rc\r\n\r\n",
    "null in a value": START + b"X-A: b\0\r\n\r\n",
    "other coding": START + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
    "unknown coding": START + b"Transfer-Encoding: xchunked\r\n\r\n0\r\n\r\n",
    "empty coding": START + b"Transfer-Encoding:\r\nContent-Length: 2\r\n\r\n{}",
    "chunked twice": START + b"Transfer-Encoding: chunked\r\n" * 2 + b"\r\n0\r\n\r\n",
    "chunked in 1.0": CHUNKED.replace(b"1.1", b"1.0") + b"0\r\n\r\n",
    "bad chunk size": CHUNKED + b"2x\r\n{}\r\n0\r\n\r\n",
    "long chunk": CHUNKED + b"1\r\n{}\r\n0\r\n\r\n",
    "line feed after size": CHUNKED + b"2\n{}\r\n0\r\n\r\n",
    "no host": b"GET /healthz HTTP/1.1\r\n\r\n",
    "two hosts": START + b"Host: y\r\n\r\n",
    "no version": b"GET /healthz\r\n\r\n",
    "tunnel": b"CONNECT x:1 HTTP/1.1\r\nHost: x\r\n\r\n",
    "http/2": b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    "tls": b"\x16\x03\x01\x02\x00\x01",
}

cuts = st.lists(st.integers(0, 1500), max_size=12)
bodies = st.lists(st.binary(min_size=1, max_size=40) | st.just(b"0\r\n\r\n" + START), max_size=4)
damage = st.sampled_from([b"", b"", b"0", b"9", b" ", b"_", b"+", b"\r\n", b"\r\nA: 1"])


def split(data, at):
    edges = sorted({0, len(data), *(cut % (len(data) + 1) for cut in at)})
    return [data[start:end] for start, end in pairwise(edges)]


def bytewise(data):
    return [data[index : index + 1] for index in range(len(data))]


def read(pieces, limit=1000):
    reader = RequestReader(limit)
    for piece in pieces:
        reader.feed(piece)
    for request in reader.ready:  # The router never reads this one, and goes by the body.
        request.noted = {k: v for k, v in request.noted.items() if k != b"content-length"}
    return list(reader.ready), reader.refusal and reader.refusal.status


def framed(chunks, chunked):
    if not chunked:
        return b"Content-Length: %d\r\n\r\n%b" % (sum(map(len, chunks)), b"".join(chunks))
    body = b"".join(b"%x;a=b\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks)
    return b"Transfer-Encoding: chunked\r\n\r\n" + body + b"0\r\nX-Trailer: 1\r\n\r\n"


@given(st.lists(st.tuples(bodies, st.booleans(), st.booleans()), min_size=1, max_size=3), cuts)
@settings(max_examples=200)
def test_pipelined_requests_are_read_whole_at_any_split(messages, at):
    data = b"".join(
        START + b"X-Kept: a b\r\n" + H2C * upgrade + framed(chunks, chunked)
        for chunks, chunked, upgrade in messages
    )
    for pieces in (split(data, at), bytewise(data)):
        requests, refusal = read(pieces)
        assert refusal is None
        assert [each.body for each in requests] == [b"".join(chunks) for chunks, *_ in messages]
        assert {(each.target, each.header_lines) for each in requests} == {
            (b"/v1/completions", b"X-Kept: a b\r\n")
        }


@pytest.mark.parametrize("name", MALFORMED)
def test_malformed_requests_are_refused_at_every_split(name):
    data = MALFORMED[name] + START + b"\r\n"
    for pieces in (bytewise(data), *(split(data, [cut]) for cut in range(len(data)))):
        assert read(pieces) == ([], 400)
    requests, refusal = read([START + b"Content-Length: 2\r\n\r\n{}", data])
    assert (len(requests), refusal) == (1, 400)


@given(bodies, st.booleans(), st.integers(0, 300), st.binary(max_size=3), st.integers(0, 3), cuts)
@settings(max_examples=400)
def test_a_damaged_request_has_one_meaning_at_any_split(chunks, chunked, where, new, removed, at):
    data = (START + framed(chunks, chunked)) * 2
    where %= len(data)
    data = data[:where] + new + data[where + removed :]
    assert read(split(data, at)) == read(bytewise(data)) == read([data])


@given(st.lists(st.tuples(bodies, st.integers(0, 200), damage, cuts), min_size=1, max_size=3))
@settings(max_examples=400)
def test_a_repeated_head_means_what_it_would_to_the_parser(messages):
    pieces = [START + b"Content-Length: 2\r\n\r\n{}"]
    for chunks, where, new, at in messages:
        data = START + framed(chunks, chunked=False)
        pieces += split(data[:where] + new + data[where:], at[:2])
    assert read(pieces, limit=90) == read(bytewise(b"".join(pieces)), limit=90)


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (START + b"Content-Length: 1001\r\n\r\n", 413),
        (START + framed([b"x" * 600] * 2, chunked=True), 413),
        (START + b"X-A: " + b"a" * 70_000 + b"\r\n\r\n", 431),
        (START + b"X-A: " + b"a" * 200_000, 431),
        (START + b"A:\r\n" * 20_000, 431),
        (b"GET /" + b"a" * 200_000, 431),
        (CHUNKED + b"1;" + b"a" * 200_000, 431),
    ],
    ids=range(7),
)
def test_limits_hold_before_the_request_ends(data, status):
    assert read([data]) == read(split(data, range(0, len(data), 999))) == ([], status)


@given(bodies, st.booleans(), st.booleans(), st.booleans(), cuts)
@settings(max_examples=200)
def test_a_reply_is_read_whole_at_any_split(chunks, chunked, interim, surplus, at):
    data = b"HTTP/1.1 103 Early Hints\r\nLink: x\r\n\r\n" * interim
    data += b"HTTP/1.1 201 Fine\r\nX-Kept: 1\r\nConnection: x-hop\r\nX-Hop: 1\r\n"
    data += framed(chunks, chunked) + b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n!" * surplus
    body = b"".join(chunks)
    length = b"" if chunked else b"Content-Length: %d\r\n" % len(body)
    for pieces in (split(data, at), bytewise(data)):
        reader = ResponseReader()
        assert b"".join(map(reader.feed, pieces)) == body
        assert reader.head == b"HTTP/1.1 201 Fine\r\nX-Kept: 1\r\n" + length
        assert reader.complete
        assert reader.reusable != surplus


@given(
    st.lists(st.sampled_from([b"a\n\n", b"3\r\nb\n\n", b"3\r\nc\n\n\r\n"]), max_size=6), st.data()
)
@settings(max_examples=300)
def test_only_a_true_chunk_may_pass_the_parser_by(chunks, draws):
    wire = b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks) + b"0\r\n\r\n"
    likely_cuts = [at for at in range(len(wire)) if wire[at] in b"368" or wire[at - 1] == 10]
    reader = ResponseReader()
    body = reader.feed(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
    for piece in split(wire, [at for at in likely_cuts if draws.draw(st.booleans())]):
        body += (
            piece.partition(b"\r\n")[2][:-2] if reader.is_one_chunk(piece) else reader.feed(piece)
        )
    assert (body, reader.complete) == (b"".join(chunks), True)


@pytest.mark.parametrize(
    "data",
    [
        b"SSH-2.0-OpenSSH\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nX-A: " + b"a" * 70_000,
    ],
    ids=range(4),
)
def test_malformed_replies_are_not_passed_on(data):
    with pytest.raises(BadResponse):
        ResponseReader().feed(data)
