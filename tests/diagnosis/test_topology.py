import pytest

from thermoledger.model.devices import gpu_device
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.topology import Position, Topology
from thermoledger.sources.files.topology import read_topology

CSV = "host,index,rack,height,zone,loop,loop_order\nn1,,r7,12.5,east,A,\nn1,3,,,,,2\n"
TOML = """
[[position]]
host = "n1"
rack = "r7"
height = 12.5
zone = "east"
loop = "A"

[[position]]
host = "n1"
index = 3
loop_order = 2
"""
SPREADSHEET = (
    "\ufeffRack plan;;\r\n\r\nHostname;GPU;Rack;Height;Cooling zone;Loop;Loop order;Owner\r\n"
    '"n1";;r7;U12,5;east;A;;Zoë\r\n;;;;;;;\r\nn1;3,0;-;n/a;;N/A;2;\r\n'
)


def read(tmp_path, text, name="t.csv"):
    (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return read_topology(tmp_path / name)


@pytest.mark.parametrize(
    ("text", "name"), [(CSV, "t.csv"), (TOML, "t.toml"), (SPREADSHEET, "t.csv")]
)
def test_a_slot_adds_to_its_host(tmp_path, text, name):
    topology = read(tmp_path, text, name)
    assert topology.position_of(gpu_device(host="n1", index=3)) == Position(
        "r7", 12.5, "east", "A", 2
    )
    assert topology.position_of(gpu_device(host="n1", index=0)).loop_order is None
    assert topology.position_of(gpu_device(host="n2", index=3)) == Position()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_no_break_space_does_not_split_a_rack(tmp_path, encoding):
    topology = read(tmp_path, "host,rack\nn1,rack 7\nn2,rack\u00a07\n".encode(encoding))
    assert {topology.position_of(gpu_device(host=h)).rack for h in ("n1", "n2")} == {"rack 7"}


def test_the_file_wins_over_labels_and_an_id_over_its_host(tmp_path):
    topology = read(tmp_path, "id,host,rack\nGPU-a,,r9\n,n1,r7\n")
    device = gpu_device(uuid="GPU-a", host="n1", labels=(("rack", "r1"), ("height", "U4")))
    assert topology.position_of(device) == Position("r9", 4)
    assert Topology().position_of(gpu_device(labels=(("height", "top"),))) == Position()


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("host,height\nn1,top\n", "t.csv", "line 2: `height` must be a number"),
        ("host,height\nn1,nan\n", "t.csv", "line 2: `height` must be a number"),
        ("host,rack\nn1,a\nn1,b\n", "t.csv", "line 3: n1 is placed twice"),
        ("host,rack\n,a\n", "t.csv", "line 2: it needs a `host` or an `id`"),
        ("host,height\nn1,12,5\n", "t.csv", "line 2: it has more cells"),
        ("host,index,rack\nn1,-1,a\n", "t.csv", "`index` must be a whole number"),
        ("n1,r7,12\n", "t.csv", "no header row"),
        ("host,rack\n", "t.csv", "no positions"),
        ('host,rack\nn1,"a\n', "t.csv", "line 2"),
        ("host,rack\nn1,ä\n".encode("cp1252"), "t.csv", "UTF-8"),
        ("[[position]]\nhost = 'a'\nhieght = 3\n", "t.toml", "position 1: `hieght`"),
        ("[[position]]\nhost = ['a']\n", "t.toml", "`host` must be a name"),
        ("[hosts.a]\nrack = 1\n", "t.toml", r"only \[\[position\]\]"),
        ("[[position]\n", "t.toml", "line 1"),
    ],
)
def test_a_bad_file_is_refused_by_line(tmp_path, text, name, message):
    with pytest.raises(ThermoledgerError, match=message):
        read(tmp_path, text, name)
