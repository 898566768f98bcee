"""The targets that `scrape:URL` and `scrape:@FILE` name."""

from pathlib import Path

from thermoledger.model.errors import ThermoledgerError
from thermoledger.net.urls import checked_url
from thermoledger.sources.exporters.source import ScrapeSource
from thermoledger.sources.files.text import read_text
from thermoledger.sources.settings import SourcesSettings

MAX_TARGETS_MIB = 4


def open_spec(argument: str, settings: SourcesSettings) -> list[ScrapeSource]:
    is_list = argument.startswith("@")
    urls = read_targets(Path(argument[1:]).expanduser()) if is_list else [argument]
    return [ScrapeSource(url, settings) for url in urls]


def read_targets(path: Path) -> list[str]:
    """One URL a line. Blank lines, comments and repeats are passed over."""
    text = read_text(path, "a list of targets", MAX_TARGETS_MIB)
    urls = {}
    for number, line in enumerate(text.splitlines(), start=1):
        url = f" {line.expandtabs()}".partition(" #")[0].strip()
        try:
            if url:
                urls[url] = checked_url(url)
        except ThermoledgerError as error:
            raise ThermoledgerError(f"{path}, line {number}: {error}") from None
    if not urls:
        raise ThermoledgerError(f"{path} lists no URL")
    return list(urls)
