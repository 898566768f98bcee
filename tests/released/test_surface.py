import pytest

from tests.released.surface import NAMES, PARTS


@pytest.mark.parametrize("part", PARTS)
def test_every_released_name_remains(part, tmp_path):
    listed = NAMES.read_text().partition(f"[{part.__name__}]\n")[2].partition("\n[")[0]
    released = set(listed.splitlines())
    assert len(released) > 20
    assert sorted(released - set(part(tmp_path))) == []
