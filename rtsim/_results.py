"""What all results share, and the estimate with its interval."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

# The fields that have a row for each time, and so make the columns of a table.
_SERIES = (
    *("t", "x", "y", "measured", "low", "high", "count", "mean", "var", "y_mean", "y_var"),
    *("second_moment", "second_moment_low", "second_moment_high"),
)


def to_json(value: Any) -> Any:
    """Plain data for strict JSON: a value that is not finite becomes a string.

    A complex number becomes its real and its imaginary part.
    """
    if isinstance(value, Result):
        return value.to_dict()
    if isinstance(value, np.ndarray) and value.dtype.kind == "c":
        return to_json(np.stack([value.real, value.imag], axis=-1))
    if isinstance(value, np.ndarray | np.generic):
        plain = value.dtype.kind != "f" or np.isfinite(value).all()
        return value.tolist() if plain else to_json(value.tolist())
    if isinstance(value, dict):
        return {name: to_json(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value


def brief(values: Any) -> str:
    """A few numbers on one line."""
    flat = np.ravel(values)
    shown = ", ".join(f"{value:.4g}" for value in flat[:6]) + (", ..." if len(flat) > 6 else "")
    return shown if len(flat) == 1 else f"[{shown}]"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Result:
    def _public(self) -> dict[str, Any]:
        names = [field.name for field in dataclasses.fields(self)]
        return {name: getattr(self, name) for name in names if not name.startswith("_")}

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON data: a value that is not finite is a string."""
        return {name: to_json(value) for name, value in self._public().items()}

    def _repr_html_(self) -> str:
        """For notebooks: the summary, and the picture if there is one."""
        import html

        from .plot._html import image

        picture = image(self.plot, type(self).__name__) if hasattr(self, "plot") else ""
        return f"<pre>{html.escape(repr(self))}</pre>{picture}"

    def _flat(self) -> dict[str, Any]:
        """The fields, with those of the results inside."""
        found: dict[str, Any] = {}
        for name, value in self._public().items():
            is_list = isinstance(value, tuple) and all(isinstance(item, Result) for item in value)
            parts = (
                {f"{name}.{i}": item for i, item in enumerate(value)} if is_list else {name: value}
            )
            for key, part in parts.items():
                if isinstance(part, Result):
                    prefix = "" if key == "ensemble" else f"{key}."
                    found |= {prefix + inner: array for inner, array in part._flat().items()}
                elif part is not None:
                    found[key] = part
        return found

    def _series(self) -> dict[str, Any]:
        flat = self._flat()
        series = {
            name: flat[name] for name in _SERIES if "t" in flat and np.ndim(flat.get(name, 0))
        }
        for name in ("quantiles", "y_quantiles"):
            for level, values in zip(flat.get("levels", ()), flat.get(name, ()), strict=True):
                series[f"{name[:-1]}_{level:g}"] = values
        return series

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each time, with columns such as t, x_0 and y_0; else one row of the scalars."""
        import pandas as pd

        if not (series := self._series()):
            return pd.DataFrame([{k: v for k, v in self._flat().items() if np.isscalar(v)}])
        columns: dict[str, Any] = {}
        for name, values in series.items():
            parts = enumerate(values.T) if values.ndim > 1 else ()
            columns |= {f"{name}_{i}": part for i, part in parts} or {name: values}
        return pd.DataFrame(columns)


@dataclasses.dataclass(frozen=True, repr=False)
class Estimate(Result):
    """An estimated `value`, with the 95% interval from `low` to `high`."""

    value: float
    low: float
    high: float

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        return f"{self.value:.4g} (95% interval {self.low:.4g} to {self.high:.4g})"
