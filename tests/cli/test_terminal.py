"""What a person reads: the help, and the opening, width and legend of `report` and `status`."""

import shlex

import pytest

from tests.support.figures import figures_of, finding
from tests.support.processes import run_cli
from thermoledger.cli.help import COMMANDS
from thermoledger.cli.main import _parser
from thermoledger.cli.render.answer import answer
from thermoledger.control.triage import level_of, worst_first
from thermoledger.model.devices import gpu_device, host_device

LONG_HOST = "ip-10-120-33-147.us-west-2.compute.internal"


@pytest.fixture(autouse=True)
def no_stated_width(monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)


@pytest.fixture
def log(tmp_path):
    """Ten minutes of three GPUs. The last is past its limit, and has a gap."""
    rows = ["timestamp,index,temperature.gpu,temperature.memory,power.draw"]
    for second in range(0, 600, 2):
        for index, die_c in enumerate((50, 52, 96)):
            if index < 2 or not 100 < second < 300:
                swing_k = 6 * (second // 60 % 2)
                rows.append(f"{1_750_000_000 + second},{index},{die_c - swing_k},60,300")
    path = tmp_path / "gpus.csv"
    path.write_text("\n".join(rows))
    return path


def test_help_groups_every_command_by_user_within_80_columns():
    lines = run_cli("--help").stdout.splitlines()
    owner, racks = (
        lines.index(title)
        for title in ("If you own a Spark or a workstation:", "If you run racks:")
    )
    place = {line.split()[0]: number for number, line in enumerate(lines) if line.strip()}
    assert set(COMMANDS) <= set(place)
    assert owner < place["guard"] < racks < place["incidents"]
    assert "  $ thermoledger accept -- gpu_burn 600" in lines
    assert max(map(len, lines)) <= 80


@pytest.mark.parametrize("name", [name for name in COMMANDS if COMMANDS[name].examples])
def test_each_example_is_shown_and_its_command_takes_it(name, capsys):
    for example in COMMANDS[name].examples:
        assert _parser(name).parse_args([name, *shlex.split(example.partition("-- ")[0])]).run
    with pytest.raises(SystemExit):
        _parser(name).parse_args([name, "--help"])
    assert f"examples:\n  $ thermoledger {name}" in capsys.readouterr().out


@pytest.mark.parametrize("host", ["node-1", LONG_HOST])
def test_report_and_status_open_with_the_answer_and_fit_80_columns(log, host, tmp_path):
    state = "--state-dir", tmp_path / "state"
    assert run_cli("import", log, "--host", host, *state).returncode == 0
    for words in (("report", log, "--host", host), ("status", "--at", "last", *state)):
        text = run_cli(*words).stdout
        assert text.startswith(f"{host}/gpu2 is critical.\n")
        assert max(map(len, text.splitlines())) <= 80
        assert "Minutes above   time over the threshold (die 75 °C, memory 85 °C)" in text
        assert "Package cycles  the swings that reach the package" in text
        assert all(f"\n{host}/gpu{index}" in text for index in range(3))
    opening = run_cli("status", *state).stdout.partition("\n\n")[0].replace("\n", " ")
    assert opening == f"{host}/gpu2 needs attention. The state of 2 GPUs is unknown."


def test_explain_names_both_cycle_counts_and_gives_no_zero_percentages(log, run):
    run("import", log, "--host", "node-1")
    text = " ".join(run("explain", "node-1/gpu0")[1].split())
    assert "It has used under 0.01% of the package's cycle budget" in text
    assert "the package went through" in text and "and the die through" in text
    assert "0.00%" not in text


def gpu(index, die_c=50.0, findings=()):
    now = {} if die_c is None else {"die": die_c}
    return figures_of(gpu_device(host="n", index=index), now, findings)


@pytest.mark.parametrize(
    ("devices", "expected"),
    [
        ([gpu(0)], "The GPU needs no attention."),
        ([gpu(0, None), gpu(1, None)], "The state of all 2 GPUs is unknown."),
        ([gpu(0), gpu(1)], "None of 2 GPUs needs attention."),
        (
            [gpu(0), gpu(1, None)],
            "No GPU is known to need attention. The state of 1 GPU is unknown.",
        ),
        ([gpu(0), gpu(1, findings=[finding("hot_peer")])], "n/gpu1 needs attention."),
        ([gpu(0), figures_of(host_device("n"), {"board": 97.0})], "n is critical."),
        (
            [gpu(index, 90.0 + index) for index in range(5)] + [gpu(5)],
            "5 of 6 GPUs need attention: n/gpu4, n/gpu3, n/gpu2 and 2 more. "
            "5 of them are critical.",
        ),
    ],
)
def test_the_answer_never_calls_trouble_or_the_unknown_fine(devices, expected):
    ranked = worst_first(devices)
    assert answer(ranked, list(map(level_of, ranked))) == expected
