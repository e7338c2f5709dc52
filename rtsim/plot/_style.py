"""What all pictures share."""

import contextlib
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from .._context import holding
from .._errors import InputError
from .._validation import Floats, describe

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
COLOURS = BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
)
MOST_MEMBERS = 50
# Beyond this, matplotlib's own arithmetic on the axis limits overflows.
_LARGEST_DRAWN = 1e300


_letters: ContextVar[set[int] | None] = ContextVar("letters", default=None)


def drawable_letters_only() -> contextlib.AbstractContextManager[object]:
    """Put a box for a letter that the fonts lack, as matplotlib does, but without its warning."""
    from matplotlib.font_manager import FontProperties, findfont, get_font

    fonts = (findfont(FontProperties(family=[family])) for family in FontProperties().get_family())
    codes = (code for font in fonts for code in get_font(font).get_charmap())
    return holding(_letters, {ord("\n"), *codes})


def literal(text: Any) -> str:
    """Between dollar signs, matplotlib would read a formula."""
    if (known := _letters.get()) is not None:
        box = "□" if ord("□") in known else "?"
        text = "".join(letter if ord(letter) in known else box for letter in str(text))
    return str(text).replace("$", r"\$")


def labelled(ax: "Axes | None", x: str, y: str) -> "Axes":
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.set(xlabel=literal(x), ylabel=literal(y))
    return ax


def legend_beside(ax: "Axes", **options: Any) -> None:
    ax.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, **options)


def new_figure(width: float = 8) -> "Figure":
    """One that pyplot does not know of, so that no window opens."""
    from matplotlib.figure import Figure

    return Figure(figsize=(width, 4), dpi=130, layout="constrained")


def note(ax: "Axes", text: str) -> None:
    """In the middle of a picture that has nothing else to show."""
    ax.text(0.5, 0.5, text, ha="center", va="center", transform=ax.transAxes)


def drawable(values: Any) -> Floats:
    return np.where(np.abs(values) < _LARGEST_DRAWN, values, np.nan)


def on_log_scale(values: Any) -> Floats:
    """A logarithmic axis pads its limits by a share of their exponents."""
    return np.where((values > 1e-200) & (values < 1e200), values, np.nan)


def require_field(value: Any, field: str, name: str, wanted: str) -> None:
    if not hasattr(value, field):
        raise InputError(f"{name} must be {wanted}, got {describe(value)}.")
