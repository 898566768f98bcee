"""A sheet as one HTML file with no scripts, fit to print or to attach to a vendor's ticket."""

from collections.abc import Iterable
from html import escape
from importlib.metadata import version
from importlib.resources import files

from thermoledger.model.words import utc_minute
from thermoledger.pages.sheets.sheet import Sheet
from thermoledger.pages.sheets.svg import figure
from thermoledger.pages.standalone import style_digest

_STYLES = "static/base.css", "static/sheet.css"


def page(sheet: Sheet, now_s: float) -> str:
    style = "\n".join(files("thermoledger.pages").joinpath(n).read_text("utf-8") for n in _STYLES)
    by = f" by thermoledger {version('thermoledger')}"
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src {style_digest(style)}; img-src data:">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(sheet.title)}</title>
<link rel="icon" href="data:,">
<style>{style}</style>
<main>{content(sheet, now_s, by)}</main>
</html>
"""


def content(sheet: Sheet, made_s: float, by: str = "") -> str:
    """One element that is also well-formed XML, so that the dashboard can take it apart."""
    facts = [*sheet.facts, ("Made", f"{utc_minute(made_s)}{by}")]
    command = f"<p><code>{escape(sheet.command)}</code></p>" if sheet.command else ""
    rows = "".join(
        f'<tr class="{row.tone}">{_cells("td", row.cells, sheet)}</tr>' for row in sheet.rows
    )
    return f"""<article class="sheet">
<p class="soft">{escape(sheet.title)}</p>
<h1 class="{sheet.tone}">{escape(sheet.answer)}</h1>
{_each("p", sheet.details)}{command}
<div class="table"><table><thead><tr>{_cells("th", sheet.headers, sheet)}</tr></thead>
<tbody>{rows}</tbody></table></div>
<ul>{_each("li", sheet.remarks)}</ul>
<div class="plots">{"".join(map(figure, sheet.plots))}</div>
<section><h2>How this was measured</h2>{_each("p", sheet.method)}
<dl>{"".join(f"<dt>{escape(name)}</dt><dd>{escape(fact)}</dd>" for name, fact in facts)}</dl>
</section>
</article>"""


def _each(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _cells(tag: str, cells: Iterable[str], sheet: Sheet) -> str:
    kinds = ["words"] * sheet.word_columns + ["number"] * len(sheet.headers)
    return "".join(
        f'<{tag} class="{kind}">{escape(cell)}</{tag}>'
        for kind, cell in zip(kinds, cells, strict=False)
    )
