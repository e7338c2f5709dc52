"""A picture inside a page."""

import base64
import html
import io
from collections.abc import Callable
from typing import Any

from ._style import drawable_letters_only, new_figure


def image(draw: Callable[..., Any], description: str) -> str:
    """``draw(ax=...)`` as an element that needs no other file."""
    figure, stream = new_figure(), io.BytesIO()
    with drawable_letters_only():
        draw(ax=figure.subplots())
    figure.savefig(stream, format="png")
    data, alt = base64.b64encode(stream.getvalue()).decode(), html.escape(description)
    return f'<img alt="{alt}" style="max-width:100%;width:48em" src="data:image/png;base64,{data}">'
