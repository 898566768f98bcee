import pytest

from tests.guard.rig import Engine, FakeDocker, Rig
from tests.support.fake_nvml import FakeNvml


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    rig.close()


@pytest.fixture
def engine():
    with Engine() as server:
        yield server
        server.shutdown()


@pytest.fixture
def docker(rig):
    return FakeDocker(rig.folder / "docker", rig.env)


@pytest.fixture
def gpu(rig):
    """Puts a fake driver behind the rig's guard."""

    def install(model, count=1):
        nvml = FakeNvml(rig.folder / "nvml", model, count)
        rig.env = nvml.env
        return nvml

    return install
