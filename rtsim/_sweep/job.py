"""What is done at each point, and the row that results."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._errors import DeviceError, Error, collected_warnings
from .._models.distributions import Uniform, is_any_input
from .._models.events import Event
from .._results import Estimate
from .._simulate.compare import compare
from .._simulate.threads import progress_to
from .._stability.escape import FLOOR, escape_probability
from .._stability.study import study
from .._stability.study_result import Study
from .._validation import read_array
from .grid import Grid, storable
from .identity import digest

Row = dict[str, Any]
_ESTIMATES = ("far_field", "moment_lyapunov", "lyapunov", "second_moment")
_LONGEST_TEXT = 2000


def _with_interval(name: str, found: Estimate) -> Row:
    return {name: found.value, f"{name}_low": found.low, f"{name}_high": found.high}


def _row_of(found: Study) -> Row:
    runs, certificate = found.ensemble, found.certificate
    row: Row = {"verdict": found.verdict, "basis": found.basis, "reason": found.reason}
    for name in _ESTIMATES:
        row |= _with_interval(name, getattr(found, name))
    if certificate.holds:
        row |= {"certified_rate": certificate.rate, "certified_moment": certificate.moment_bound}
    moments = {"y_mean": runs.y_mean[-1, 0], "y_var": runs.y_var[-1, 0]}
    return row | moments | {"diverged_share": found.diverged_share.value}


@functools.cache
def _thread_pools() -> Any:
    import scipy.linalg  # noqa: F401  # It brings a BLAS of its own.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _described(error: BaseException) -> str:
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"


def _fit_suffixes(measured: Any) -> list[str]:
    if measured is None:
        return []
    shape = read_array(getattr(measured, "_rows", measured), "measured").shape
    return [f"_{i}" for i in range(shape[1])] if shape[1:] > (1,) else [""]


def result_columns(has_escape: bool, measured: Any) -> dict[str, type]:
    """All but the axes and the point's number. Every row has the same."""
    estimates = [*_ESTIMATES, *["escape"] * has_escape]
    numbers = [name + end for name in estimates for end in ("", "_low", "_high")]
    numbers += [name + end for name in ("rmse", "coverage") for end in _fit_suffixes(measured)]
    numbers += ["y_mean", "y_var", "diverged_share", "certified_rate", "certified_moment"]
    texts = dict.fromkeys(("reason", "warning", "model_hash"), object)
    first = dict.fromkeys(("verdict", "basis", "error"), object)
    return first | dict.fromkeys(numbers, float) | texts | {"study_seed": int}


@dataclass(frozen=True)
class Job:
    build: Callable[..., Any]
    grid: Grid
    seed: int
    options: dict[str, Any]
    escape: list[Event] | None
    measured: Any
    floor: float = FLOOR
    device: str = "cpu"
    # Whether `escape` takes a Box for uniform draws, as the rows of a folder of version 0.1.0 do.
    draws_from_boxes: bool = False

    @property
    def has_escape_under_box(self) -> bool:
        inputs = self.grid.axes.get("u", [self.options.get("u")])
        return self.escape is not None and any(map(is_any_input, inputs))

    @functools.cached_property
    def columns(self) -> dict[str, type]:
        return result_columns(self.escape is not None, self.measured)

    def seed_at(self, index: int) -> int:
        """From the point's values alone, so that its row is the same in any grid."""
        return int(digest({"seed": self.seed, "point": self.grid.point(index)})[:13], 16)

    def _model_at(self, index: int) -> Any:
        return self.build(**{k: v for k, v in self.grid.point(index).items() if k != "u"})

    def model_hashes(self, indices: list[int]) -> list[str]:
        """Of the models that these points have now; or else what their build raised."""
        found = []
        with collected_warnings():
            for index in indices:
                try:
                    found.append(digest(self._model_at(index)))
                except (Exception, SystemExit) as error:
                    found.append(f"an error, {_described(error)},")
        return found

    def _fill(self, row: Row, index: int, threads: int) -> None:
        model, seed = self._model_at(index), row["study_seed"]
        row["model_hash"] = digest(model)
        options = self.options | {k: v for k, v in self.grid.point(index).items() if k == "u"}
        # BLAS may round differently on several threads.
        with _thread_pools().limit(limits=1, user_api="blas"):
            how: dict[str, Any] = {"seed": seed, "threads": threads, "device": self.device}
            found = study(model, **options, **how)
            row |= _row_of(found)
            u, x0, steps = options.get("u"), options.get("x0"), len(found.ensemble.t) - 1
            if self.escape is not None:
                drive = Uniform(u.low, u.high) if self.draws_from_boxes and is_any_input(u) else u
                chance = escape_probability(
                    model, steps, self.escape, drive, x0, floor=self.floor, **how
                )
                row |= _with_interval("escape", chance)
            if self.measured is not None:
                fit = compare(model, u, self.measured, x0=x0, seed=seed)
                coverage = np.nan * fit.rmse if fit.coverage is None else fit.coverage
                for end, *pair in zip(
                    _fit_suffixes(self.measured), fit.rmse, coverage, strict=True
                ):
                    row[f"rmse{end}"], row[f"coverage{end}"] = pair

    def row(self, index: int, threads: int) -> Row:
        row: Row = {"study_seed": self.seed_at(index)}
        with collected_warnings() as warnings, progress_to(None):
            try:
                self._fill(row, index, threads)
            except DeviceError:
                raise  # It is no fault of the point, so no row may record it.
            except (Exception, SystemExit) as error:
                row["error"] = storable(_described(error))[:_LONGEST_TEXT]
        if warnings:
            row["warning"] = storable(" ".join(dict.fromkeys(warnings)))[:_LONGEST_TEXT]
        return row
