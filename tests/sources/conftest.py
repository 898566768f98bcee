import pytest

from thermoledger.model.settings import SettingsFile
from thermoledger.sources.registry import open_sources


@pytest.fixture
def settings_of(tmp_path):
    def write(text=""):
        path = tmp_path / "settings.toml"
        path.write_text(f'[sources]\nhost = "here"\n{text}')
        return SettingsFile(path)

    return write


@pytest.fixture
def open_source(settings_of):
    opened = []

    def open_one(spec, settings=""):
        (source,) = open_sources([spec], settings_of(settings))
        opened.append(source)
        return source

    yield open_one
    for source in opened:
        source.close()
