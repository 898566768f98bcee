"""Reads the manual's pages: their prose, tables, code blocks and commands."""

import functools
import re
import shlex
import textwrap

from tests.support.components import ROOT
from thermoledger.cli import main as cli

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
_parser = functools.cache(cli._parser)


def text_of(page):
    return (ROOT / page).read_text()


def prose_of(page):
    return _BLOCK.sub("", text_of(page))


def section_of(page, heading):
    return text_of(page).split(f"\n## {heading}\n")[1].partition("\n## ")[0]


def blocks(page, language):
    found = _BLOCK.findall(text_of(page))
    return [textwrap.dedent(code) for _, kind, code in found if kind == language]


def spans(text):
    """What stands between backticks."""
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", text)]


def tables(text):
    """Each table as rows of cells, with its header first."""
    for table in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
        header, _, *rows = (re.split(r"(?<!\\)\|", line)[1:-1] for line in table.splitlines())
        yield [[cell.strip() for cell in row] for row in (header, *rows)]


def shell_lines(page):
    """Each command line of the page's shell blocks, joined and without its comment."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    bare = (" ".join(re.sub(r"(^|\s)#.*", "", line).split()) for line in lines)
    return [line for line in bare if line]


def parse(line):
    """Gives the line's `thermoledger` command, if it has one, to the real parser."""
    if found := re.search(r"(?:^|sudo |&& |\| )thermoledger ([a-z].*?)(?: -- | [&|>]|$)", line):
        words = shlex.split(found[1])
        return _parser(words[0]).parse_args(words)
    return None
