"""The map between a user's units and a model's own."""

from dataclasses import dataclass
from typing import Any

from .._errors import InputError, warn
from .._results import brief
from .._validation import Floats, as_number, as_vector, describe
from .distributions import Box

# (mean, std): a user's value is mean + std * the model's.
Scaling = tuple[Floats, Floats]


def _as_scaling(value: Any, name: str, size: int) -> Scaling:
    if not size:
        raise InputError(f"{name} cannot have units: the model has no input.")
    try:
        mean, std = value
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a pair (mean, std), got {describe(value)}.") from None
    mean, std = as_vector(mean, f"{name}'s mean", size), as_vector(std, f"{name}'s std", size)
    if (std <= 0).any():
        raise InputError(f"{name}'s std must be positive, got {brief(std)}.")
    return mean, std


def as_box(value: object, name: str, size: int) -> Box:
    """A box with `size` channels."""
    if not isinstance(value, Box):
        raise InputError(f"{name} must be an rt.Box(low, high), got {describe(value)}.")
    return Box(*(as_vector(end, f"{name}'s box", size) for end in (value.low, value.high)))


@dataclass(frozen=True, eq=False)
class Units:
    u: Scaling | None = None
    y: Scaling | None = None
    time: float | None = None
    trained_on: Box | None = None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def updated(self, inputs: int, outputs: int, changes: dict[str, Any]) -> "Units":
        """These units with `changes`, all checked against a model's sizes."""
        parts = self.given() | {k: value for k, value in changes.items() if value is not None}
        return Units(
            _as_scaling(parts["u"], "u", inputs) if "u" in parts else None,
            _as_scaling(parts["y"], "y", outputs) if "y" in parts else None,
            as_number(parts["time"], "time") if "time" in parts else None,
            as_box(parts["trained_on"], "trained_on", inputs) if "trained_on" in parts else None,
        )

    def own_input(self, u: Floats) -> Floats:
        return u if self.u is None else (u - self.u[0]) / self.u[1]

    def users_input(self, u: Floats) -> Floats:
        return u if self.u is None else u * self.u[1] + self.u[0]

    def users_output(self, y: Floats) -> Floats:
        return y if self.y is None else y * self.y[1] + self.y[0]

    def users_output_variance(self, variance: Floats) -> Floats:
        return variance if self.y is None else variance * self.y[1] ** 2

    def warn_if_untrained(self, u: Floats) -> None:
        box = self.trained_on
        if box is not None and ((u < box.low) | (u > box.high)).any():
            rows = u.reshape(-1, u.shape[-1])
            warn(
                f"u runs from {brief(rows.min(axis=0))} to {brief(rows.max(axis=0))}, outside "
                f"trained_on={box!r}: the model is extrapolating."
            )
