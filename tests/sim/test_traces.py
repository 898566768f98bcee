import gzip
import itertools

import pytest

from tests.support.components import real_data
from thermoledger.control.placement.settings import PlacementSettings
from thermoledger.model.errors import ThermoledgerError
from thermoledger.sim import traces
from thermoledger.sim.run import Strategy, Workload, simulate
from thermoledger.sim.scenarios import SCENARIOS
from thermoledger.sim.traffic import traffic

AZURE = """TIMESTAMP,ContextTokens,GeneratedTokens
2025-03-14 09:00:00.2500000,1400,50
2025-03-14 09:00:01.2500000,300,120
2025-03-14 09:00:04.2500000,900,7
"""
MOONCAKE = """{"timestamp": 250, "input_length": 1400, "output_length": 50, "hash_ids": [0, 1, 2]}
{"timestamp": 1250, "input_length": 300, "output_length": 120, "hash_ids": [0]}
{"timestamp": 4250, "input_length": 900, "output_length": 7, "hash_ids": [0, 3]}
"""
HEADER, *ROWS = AZURE.splitlines(keepends=True)
SPELLINGS = {
    "azure": AZURE.encode(),
    "mooncake": MOONCAKE.encode(),
    "bom and crlf": AZURE.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16 and tabs": AZURE.replace(",", "\t").encode("utf-16"),
    "semicolons and decimal commas": AZURE.replace(",", ";").replace(".", ",").encode(),
    "titles and empty rows": f"Café traffic,,\n,,\n{AZURE},,\n".encode("cp1252"),
    "out of order": "".join([HEADER, *ROWS[::-1]]).encode(),
    "two files joined": "".join([HEADER, ROWS[0], HEADER, *ROWS[1:]]).encode(),
    "compressed": gzip.compress(MOONCAKE.encode()),
}


def read(tmp_path, content):
    (tmp_path / "trace").write_bytes(content)
    return traces.read_trace(tmp_path / "trace")


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_requests(tmp_path, spelling):
    trace = read(tmp_path, SPELLINGS[spelling])
    found = [(r.time_s - trace[0].time_s, r.prompt_tokens, r.output_tokens) for r in trace]
    assert found == [(0, 1400, 50), (1, 300, 120), (4, 900, 7)]


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("", "no requests"),
        (HEADER + ROWS[0], "two different times"),
        ("a,b\n1,2\n", "ContextTokens"),
        (AZURE + "2025-03-14 09:00:05,12\n", "line 5"),
        (AZURE.replace("1400", "1,400"), "line 2"),
        (AZURE.replace("1400", "1.400"), "line 2: '1.400'"),
        (AZURE.replace("2025-03-14", "03/04/2025"), "line 2: '03/04/2025"),
        (MOONCAKE.replace("300", "-300"), "line 2"),
        (MOONCAKE.replace('"input_length": 900,', ""), "line 3.*input_length"),
        (MOONCAKE[:-20], "line 3"),
        ("x" * (2 << 20), "1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_trace_is_refused_with_its_line(tmp_path, content, named):
    with pytest.raises(ThermoledgerError, match=named):
        read(tmp_path, content.encode())


def test_a_torn_archive_and_too_many_lines_are_refused(tmp_path, monkeypatch):
    with pytest.raises(ThermoledgerError, match="trace"):
        read(tmp_path, SPELLINGS["compressed"][:-20])
    monkeypatch.setattr(traces, "MAX_LINES", 3)
    with pytest.raises(ThermoledgerError, match="line 4"):
        read(tmp_path, AZURE.encode())


def test_a_replay_keeps_the_rhythm_and_shares_no_prefix_between_laps(tmp_path):
    arrivals = list(itertools.islice(traffic(5, 1, 0, read(tmp_path, MOONCAKE.encode())), 7))
    times_s, jobs, _ = zip(*arrivals, strict=True)
    gaps_s = [later - first for first, later in itertools.pairwise(times_s)]
    assert sorted(gaps_s) == pytest.approx([0.1, 0.1, 0.2, 0.2, 0.3, 0.3])
    first, second = (job for job in jobs[:6] if job.prompt_tokens == 1400)
    assert not set(first.blocks) & set(second.blocks)


@pytest.mark.parametrize(
    ("name", "count", "minutes"),
    [("azure-2023-conv.csv", 19_366, 58.4), ("mooncake-conversation.jsonl.xz", 12_031, 58.9)],
)
def test_the_real_traces_are_read_whole(name, count, minutes):
    trace = traces.read_trace(real_data(f"llm-traces/{name}"))
    assert len(trace) == count
    assert (trace[-1].time_s - trace[0].time_s) / 60 == pytest.approx(minutes, abs=0.06)


def test_affinity_finds_the_cache_in_real_conversations():
    trace = traces.read_trace(real_data("llm-traces/mooncake-conversation.jsonl.xz"))
    workload = Workload(duration_s=200, warmup_s=100, trace=trace)
    without, following = (
        simulate(SCENARIOS["uniform"](1), workload, Strategy(settings), 1).figures
        for settings in (PlacementSettings(affinity_weight=0), PlacementSettings())
    )
    assert following["cache_hit_share"] > 1.5 * without["cache_hit_share"]
