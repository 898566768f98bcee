"""The file behind `scrape:@FILE`."""

from pathlib import Path

from thermoledger.model.errors import ThermoledgerError
from thermoledger.net.urls import checked_url

MAX_TARGETS_BYTES = 4 << 20


def read_targets(path: Path) -> list[str]:
    """One URL a line. Blank lines, comments and repeats are passed over."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_TARGETS_BYTES + 1)
        if len(content) > MAX_TARGETS_BYTES:
            raise ThermoledgerError(f"{path}: a list of targets may be 4 MiB at most")
        is_utf16 = content[:2] in (b"\xff\xfe", b"\xfe\xff")
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except OSError as error:
        raise ThermoledgerError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ThermoledgerError(f"{path}: save the list of targets as UTF-8") from None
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
