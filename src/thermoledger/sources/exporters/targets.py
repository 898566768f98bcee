"""The file behind `scrape:@FILE`."""

from pathlib import Path

from thermoledger.model.errors import ThermoledgerError
from thermoledger.net.urls import checked_url
from thermoledger.sources.text_file import read_text

MAX_TARGETS_MIB = 4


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
