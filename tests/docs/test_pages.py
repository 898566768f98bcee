"""What every page quotes is real: its links, commands, flags, settings, names and paths."""

import functools
import re
import tomllib

import pytest

from tests.docs.manual import PAGES, blocks, parse, prose_of, shell_lines, spans, text_of
from tests.released import surface
from tests.support.components import ROOT
from thermoledger.cli.help import COMMANDS
from thermoledger.model.settings import SettingsFile

OTHER_PROGRAMS_FLAGS = {
    "docker": ["--rm"],
    "llama-server": ["--ubatch-size"],
    "sglang": ["--chunked-prefill-size"],
    "vllm": ["--async-scheduling", "--enable-prefill-hold", "--max-num-batched-tokens"],
}
SOURCE_FOLDERS = "src", "deploy", "benchmarks"


def links(page):
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page))


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@functools.cache
def source_words():
    files = [path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*.*")]
    texts = (path.read_text() for path in files if path.is_file() and path.suffix != ".pyc")
    return {word for text in texts for word in re.findall(r"\w+", text)}


@pytest.mark.parametrize("page", PAGES)
def test_its_links_lead_to_a_file_and_a_heading(page):
    broken = []
    for name, anchor in links(page):
        target = (ROOT / page).parent / name if name else ROOT / page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{name}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    assert sorted(set(PAGES[1:]) - {name for name, _ in links("README.md")}) == []


def is_accepted(line):
    try:
        parse(line)
    except SystemExit as stop:
        return not stop.code
    return True


def test_every_command_is_accepted_by_the_real_parser():
    lines = {line for page in PAGES for line in shell_lines(page)}
    assert sum(line.startswith("thermoledger ") for line in lines) > 50
    assert sorted(line for line in lines if not is_accepted(line)) == []
    # A sentence may name a command alone, or leave out its last argument.
    quoted = {span for page in PAGES for span in spans(prose_of(page))}
    quoted -= {f"thermoledger {name}" for name in COMMANDS}
    assert sorted(q for q in quoted if not (is_accepted(q) or is_accepted(f"{q} 1"))) == []


def test_every_flag_in_a_sentence_exists():
    real = {line.split()[2] for line in surface.flags(None)}
    real = real.union(*OTHER_PROGRAMS_FLAGS.values())
    quoted = [span for page in PAGES for span in spans(prose_of(page))]
    named = {re.split("[ =]", span)[0] for span in quoted if re.match(r"--\w", span)}
    assert "--ceiling" in named
    assert sorted(named - real) == []


def test_every_toml_example_is_valid(tmp_path):
    shapes, path = dict(surface.sections()), tmp_path / "settings.toml"
    examples = [example for page in PAGES for example in blocks(page, "toml")]
    assert len(examples) > 10
    for example in examples:
        path.write_text(example)
        for name in tomllib.loads(example):
            SettingsFile(path).section(name, shapes[name])


def test_every_field_code_and_key_that_is_named_is_in_the_source():
    """The gate's and the router's pages also name what belongs to the engines behind them."""
    pages = set(PAGES) - {"docs/gate.md", "docs/router.md", "docs/gateways.md", "docs/logs.md"}
    quoted = {span for page in pages for span in spans(prose_of(page))}
    names = {span for span in quoted if re.fullmatch(r"[a-z]+(_[a-z0-9]+)+", span)}
    benchmarks = {path.stem for path in ROOT.glob("benchmarks/*.py")}
    assert "debt_minutes" in names
    assert sorted(names - source_words() - benchmarks) == []


def test_the_paths_and_make_targets_that_are_named_exist():
    quoted = spans(prose_of("docs/architecture.md"))
    paths = [span for span in quoted if re.fullmatch(r"[\w.]+/[\w./-]*", span)]
    assert "control/triage.py" in paths
    roots = ROOT, ROOT / "src/thermoledger"
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []
    lines = [line for page in PAGES for line in (*shell_lines(page), *spans(prose_of(page)))]
    targets = {line.split()[1] for line in lines if line.startswith("make ")}
    assert sorted(targets - set(re.findall(r"^([\w-]+):", text_of("Makefile"), re.MULTILINE))) == []
