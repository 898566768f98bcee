"""Every rule is tested on both clients."""

import asyncio
import gzip
import ssl
import time

import pytest
import trustme
import uvloop

from tests.support.exporter import serving
from tests.support.processes import free_port
from thermoledger.model.errors import ThermoledgerError
from thermoledger.net import http
from thermoledger.net.fetch import Fetcher


async def fetch_once(url, **options):
    fetcher = Fetcher()
    try:
        return await fetcher.get(url, **options)
    finally:
        fetcher.close()


@pytest.fixture(params=["blocking", "asyncio", "uvloop"])
def get(request):
    if request.param == "blocking":
        return http.request
    run = asyncio.run if request.param == "asyncio" else uvloop.run
    return lambda url, **options: run(fetch_once(url, **options))


@pytest.fixture
def failure(get):
    def error_of(url, **options):
        with pytest.raises(http.HttpError) as caught:
            get(url, **options)
        return caught.value

    return error_of


def raw(answer):
    return serving(lambda request: request.wfile.write(answer) and None)


CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n"


@pytest.mark.parametrize(
    "answer",
    [
        CHUNKED + b"0\r\n\r\n",
        b"HTTP/1.0 200 OK\r\n\r\nab",
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nab",
        b"HTTP/1.0 200 OK\nContent-Length: 2\n\nab",
    ],
)
def test_each_way_to_frame_a_body_is_read(get, answer):
    with raw(answer) as url:
        assert get(url) == b"ab"


@pytest.mark.parametrize(
    ("answer", "kind", "cause"),
    [
        (CHUNKED, "malformed", "the answer was cut short"),
        (b"SSH-2.0-OpenSSH\r\n", "malformed", "not a valid HTTP exchange"),
        (b"HTTP/1.1 200 OK\r\nX: " + b"x" * 600_000, "malformed", "not a valid HTTP exchange"),
        (
            b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\nplain",
            "malformed",
            "not a valid HTTP exchange",
        ),
        (b"HTTP/1.1 404 Gone\r\n\r\n" + b"x" * 9000, "status", "answered 404 Not Found"),
        (b"HTTP/1.1 302 Found\r\n\r\n", "status", "answered 302 Found"),
    ],
    ids=["chunks", "ssh", "headers", "gzip", "404", "nowhere"],
)
def test_a_fault_has_one_name(failure, answer, kind, cause):
    with raw(answer) as url:
        error = failure(url)
    assert (error.kind, error.cause, error.connected) == (kind, cause, True)


def test_a_closed_port_is_told_from_a_server_that_hangs_up(failure):
    error = failure(f"http://127.0.0.1:{free_port()}")
    assert (error.kind, error.cause, error.connected) == (
        "unreachable",
        "Connection refused",
        False,
    )
    with serving(lambda _: None) as url:
        error = failure(url)
    assert (error.cause, error.connected) == ("the connection was closed", True)


def test_a_token_with_a_line_break_is_neither_sent_nor_shown(failure):
    reached = []
    with serving(lambda request: reached.append(request) or "") as url:
        assert "s3cret" not in str(failure(url, access=http.Access(token="s3cret\r\nX: 1")))
    assert not reached


def test_a_connection_is_reused_replaced_when_the_server_drops_it_and_closed_when_idle():
    async def scenario():
        served, closed = [], asyncio.Event()

        async def serve(reader, writer):
            served.append(0)
            while line := await reader.readline():
                if line == b"\r\n" and served == [2]:
                    break
                if line == b"\r\n":
                    served[-1] += 1
                    writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n%d" % sum(served))
            else:
                closed.set()
            writer.close()

        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            url, fetcher = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", Fetcher(0.3)
            assert [await fetcher.get(url) for _ in range(4)] == [b"1", b"2", b"3", b"4"]
            assert served == [2, 2]
            await asyncio.wait_for(closed.wait(), 60)

    uvloop.run(scenario())


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX: ", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_the_deadline_covers_an_answer_that_drips(failure, start):
    def drip(request):
        request.wfile.write(start)
        while True:
            request.wfile.write(b"x")
            time.sleep(0.02)

    with serving(drip) as url:
        assert failure(url, timeout_s=0.3).kind == "timeout"


@pytest.mark.parametrize(
    "answer", [(200, b"x" * 2000), (200, gzip.compress(b"x" * 2000), {"Content-Encoding": "gzip"})]
)
def test_the_size_limit_counts_inflated_bytes(get, failure, answer):
    with serving(lambda _: answer) as url:
        assert get(url, max_bytes=2000) == b"x" * 2000
        assert "larger than 1,999 bytes" in str(failure(url, max_bytes=1999))


@pytest.mark.parametrize(
    "answer",
    [
        (200, b"GPU_TEMP 8", {"Content-Length": 11}),
        (200, gzip.compress(b"GPU_TEMP 85")[:-5], {"Content-Encoding": "gzip"}),
    ],
)
def test_an_answer_that_was_cut_short_is_refused(failure, answer):
    with serving(lambda _: answer) as url:
        assert "cut short" in str(failure(url))


def test_credentials_follow_a_redirect_only_within_their_server(get, failure):
    reached = []
    with serving(lambda request: reached.append(request.path) or "") as other:

        def answer(request):
            target = {"/near": "/end", "/far": other, "/loop": "/loop"}.get(request.path)
            return (302, "", {"Location": target}) if target else request.headers["Authorization"]

        with serving(answer) as url:
            access = http.Access(token="t0ken")
            assert get(f"{url}/near", access=access) == b"Bearer t0ken"
            assert "redirects to" in str(failure(f"{url}/far", access=access))
            assert "loop" in str(failure(f"{url}/loop"))
    assert not reached


def test_a_login_in_the_url_is_sent_and_a_proxy_is_not_used(get, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.delenv("no_proxy", raising=False)
    with serving(lambda request: request.headers["Authorization"]) as url:
        assert get(url.replace("//", "//a:b%40@")) == b"Basic YTpiQA=="


@pytest.mark.parametrize(
    "form",
    [
        "http://ops:s3cret@127.0.0.1:{}/",
        "http://ops:s3cret/x@127.0.0.1:{}/",
        "ops:s3cret@127.0.0.1:{}",
        "http://127.0.0.1:{}/?token=s3cret",
    ],
)
def test_no_message_shows_a_secret(get, form):
    with pytest.raises(ThermoledgerError, match=r"127\.0\.0\.1") as caught:
        get(form.format(free_port()))
    assert "s3cret" not in str(caught.value)


def test_a_certificate_is_checked_against_the_ca_file(get, failure, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with serving(lambda _: {"a": 1}, tls_context=context) as url:
        assert failure(url).kind == "tls"
        assert get(url, access=http.Access(ca_file=str(tmp_path / "ca.pem"))) == b'{"a": 1}'
        assert http.get_json(url, access=http.Access(verify=False)) == {"a": 1}


def test_json_is_posted_and_a_refusal_keeps_its_body():
    with serving(lambda request: (400, request.body)) as url, pytest.raises(http.HttpError) as bad:
        http.post_json(url, [1])
    assert (bad.value.status, bad.value.body) == (400, b"[1]")
