"""What every page shares. Each is one file that needs no network."""

from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files

from paceline import __version__
from paceline.report.charts import run_class


def html_page(title: str, names: Iterable[str], body: str) -> str:
    """The title and the legend's names are text, and the body HTML."""
    legend = "".join(
        f'<label {run_class(index)}><input type="checkbox" checked>{escape(name)}</label>'
        for index, name in enumerate(names)
    )
    style, script = (files("paceline.report").joinpath(name).read_text("utf-8") for name in ("page.css", "page.js"))
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)} · Paceline</title><style>{style}</style></head>
<body><header><p>Paceline {__version__} report</p><h1>{escape(title)}</h1></header><nav>{legend}</nav><main>
{body}
</main><div id="readings" hidden></div><script>{script}</script></body></html>
"""


def html_table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are HTML."""
    body = "".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in rows)
    return f'<div class="table"><table><tr><th>{"</th><th>".join(head)}</th></tr>{body}</table></div>'
