"""The elements of a page. Every text is escaped here, and nowhere else."""

from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import Any

from ...plot._html import image

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a; background: white;
       max-width: 60em; margin: 2em auto; padding: 0 1em; overflow-wrap: break-word }
h1 { line-height: 1.2 }
h2 { margin-top: 1.8em; border-bottom: 1px solid #ccc }
figure { margin: 1.5em 0 }
figcaption { color: #555; max-width: 48em }
div { overflow: auto; max-height: 42em; margin: 1em 0 }
table { border-collapse: collapse; font-size: 0.9em; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: 0.25em 0.8em 0.25em 0;
         border-bottom: 1px solid #e4e4e4 }
tbody th { white-space: nowrap }
thead th { position: sticky; top: 0; background: white }
pre { background: #f4f4f4; padding: 0.8em; white-space: pre-wrap }
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def element(tag: str, text: Any) -> str:
    return f"<{tag}>{escape(str(text))}</{tag}>"


def figure(draw: Callable[..., Any], caption: str) -> str:
    return f"<figure>{image(draw, caption)}{element('figcaption', caption)}</figure>"


def table(rows: Iterable[Sequence[Any]], header: Sequence[str] = ()) -> str:
    """Without a header, each row's first cell is its own."""
    top = "".join(element("th", name) for name in header)
    lines = (
        element("td" if header else "th", first) + "".join(element("td", cell) for cell in rest)
        for first, *rest in rows
    )
    body = "\n".join(f"<tr>{line}</tr>" for line in lines)
    head = f"<thead><tr>{top}</tr></thead>" * bool(top)
    return f"<div><table>{head}<tbody>{body}</tbody></table></div>"


def page(title: str, parts: Iterable[str]) -> str:
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"{element('title', title)}<style>{_STYLE}</style>"
    )
    body = "\n".join([element("h1", title), *parts])
    return f'<!doctype html>\n<html lang="en"><head>{head}</head>\n<body>\n{body}\n</body></html>\n'
