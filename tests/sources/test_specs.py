import pytest

from tests.support.exporter import dcgm_text, serving
from tests.support.processes import free_port
from thermoledger.model.errors import ThermoledgerError
from thermoledger.sources.base import SourceError
from thermoledger.sources.registry import open_sources

TARGETS = "# rack 1\nhttp://127.0.0.1:1/a  # top\n\n http://127.0.0.1:1/b\nhttp://127.0.0.1:1/a\n"


@pytest.mark.parametrize(
    "spec",
    [
        "",
        "nvml:0",
        "sysfs:",
        "scrape",
        "scrape:127.0.0.1:9400",
        "scrape:file:///tmp/x",
        "redfish:https://127.0.0.1:99999",
        "prometheus:http://[",
        "http://ops:s3cret@127.0.0.1/",
    ],
)
def test_a_malformed_spec_is_refused(settings_of, spec):
    with pytest.raises(ThermoledgerError, match="is not a") as caught:
        open_sources([spec], settings_of())
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize("kind", ["scrape", "redfish", "prometheus"])
def test_a_server_that_is_down_opens_and_fails_on_reading(open_source, kind):
    port = free_port()
    source = open_source(f"{kind}:http://ops:s3cret@127.0.0.1:{port}")
    assert source.name == f"{kind}:http://127.0.0.1:{port}"
    with pytest.raises(SourceError) as caught:
        source.read(1e9)
    assert caught.value.fault == "absent" and "s3cret" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_lists_targets(tmp_path, settings_of, encoding):
    path = tmp_path / "targets"
    path.write_text(TARGETS, encoding=encoding, newline="\r\n")
    sources = open_sources([f"scrape:@{path}"], settings_of())
    assert [source.remote.url for source in sources] == [
        "http://127.0.0.1:1/a",
        "http://127.0.0.1:1/b",
    ]


def test_a_bad_target_is_located(tmp_path, settings_of):
    (tmp_path / "targets").write_text(TARGETS + "127.0.0.1:9400\n")
    with pytest.raises(ThermoledgerError, match="targets, line 6"):
        open_sources([f"scrape:@{tmp_path / 'targets'}"], settings_of())


def test_targets_that_differ_only_in_their_query_have_different_names(open_source):
    names = {open_source(f"scrape:http://127.0.0.1:1/m?key=s3cret{n}").name for n in (1, 2)}
    assert len(names) == 2 and "s3cret" not in str(names)


@pytest.mark.parametrize(
    ("pattern", "url", "is_covered"),
    [
        ("https://bmc1", "https://BMC1:8443/x", True),
        ("https://bmc-*.example:443", "https://bmc-7.example/x", True),
        ("https://[::1]:9400", "https://[::1]:9400/x", True),
        ("https://bmc1", "https://bmc1.example/x", False),
        ("https://bmc1", "http://bmc1/x", False),
        ("https://bmc1:1", "https://bmc1:12/x", False),
        ("https://bmc1/a", "https://bmc1/ab", False),
    ],
)
def test_credentials_go_only_where_they_belong(open_source, monkeypatch, pattern, url, is_covered):
    monkeypatch.setenv("TOKEN", "t")
    source = open_source(
        f"scrape:{url}", f'[[sources.endpoints]]\nurl="{pattern}"\ntoken_env="TOKEN"'
    )
    assert source.remote.access().request_headers(source.remote.url) == (
        {"Authorization": "Bearer t"} if is_covered else {}
    )


def test_a_rotated_token_is_picked_up(tmp_path, open_source):
    def answer(request):
        is_current = request.headers["Authorization"] == "Bearer new"
        return dcgm_text([{"GPU_TEMP": 60}]) if is_current else (401, "")

    token = tmp_path / "token"
    token.write_text("old\n")
    with serving(answer) as url:
        source = open_source(
            f"scrape:{url}", f'[[sources.endpoints]]\nurl="{url}"\ntoken_file="{token}"'
        )
        with pytest.raises(SourceError) as caught:
            source.read(0)
        token.write_text("new\r\n")
        assert caught.value.fault == "forbidden" and source.read(1)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('token_env="NOT_SET"', "NOT_SET"),
        ('token_file="/no/token"', "/no/token"),
        ('ca_file="/no/ca.pem"', "/no/ca.pem"),
        ('password_env="HOME"', "needs `username`"),
        ('password="s3cret"', "unknown field `password`"),
        ('headers={"X-Org"="a\\nb"}', "X-Org"),
    ],
)
def test_a_mistake_in_an_endpoint_is_refused_at_the_start(open_source, keys, message):
    with pytest.raises(ThermoledgerError, match=message):
        open_source("redfish:https://127.0.0.1", f'[[sources.endpoints]]\nurl="https://*"\n{keys}')
