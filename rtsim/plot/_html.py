"""A picture inside a page."""

import base64
import html
import io
import warnings
from collections.abc import Callable
from typing import Any

from ._style import new_figure


def image(draw: Callable[..., Any], description: str) -> str:
    """``draw(ax=...)`` as an element that needs no other file."""
    figure, stream = new_figure(), io.BytesIO()
    draw(ax=figure.subplots())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(stream, format="png")
    data, alt = base64.b64encode(stream.getvalue()).decode(), html.escape(description)
    return f'<img alt="{alt}" style="max-width:100%;width:48em" src="data:image/png;base64,{data}">'
