"""Proved limits on an output, with the runs under the worst inputs."""

import decimal
from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import quietly
from .._validation import Floats, as_count
from ._style import BLUE, VERMILION, drawable, labelled, legend_beside, require_field

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_INPUTS, _POINTS = 3, 400
# The steps that a solver may take between two points, and the Euler steps that then take over.
_MOST_STEPS, _EULER_STEPS = 100, 50


def outwards(limits: Any, sign: int) -> Any:
    """To four digits, up or down, so that what is shown of a proved limit is proved too."""
    digits = decimal.Context(4, decimal.ROUND_CEILING if sign > 0 else decimal.ROUND_FLOOR)
    return np.vectorize(lambda limit: float(digits.create_decimal(float(limit))))(limits)


def limit_text(limit: float, sign: int) -> str:
    return f"{outwards(limit, sign):.4g}" if np.isfinite(limit) else "none"


def _flow(velocity: Any, x: Floats, times: Floats) -> list[Floats]:
    """The states at the later times. A solver stalls where a path slides along a jump."""
    from scipy.integrate import RK45, Radau

    found: list[Floats] = []
    now = times[0]
    for method in (RK45, Radau):
        solver = method(velocity, now, x, times[-1], rtol=1e-6, atol=1e-9)
        for _ in range(_MOST_STEPS + len(times)):
            if solver.status != "running" or solver.step() is not None:
                break
            now, x, due = solver.t, solver.y, times[1 + len(found) :]
            if (due <= now).any():
                found += list(solver.dense_output()(due[due <= now]).T)
        if len(found) == len(times) - 1:
            return found
    for time in times[1 + len(found) :]:
        for _ in range(_EULER_STEPS):
            x = x + (time - now) / _EULER_STEPS * velocity(now, x)
        found, now = [*found, x], time
    return found


def _run(model: Any, x0: Floats, signal: Any) -> tuple[Floats, Floats]:
    """The times and the outputs, without noise. Pictures lie below `simulate`, so cannot use it."""
    t, inputs, states = signal.t, model._graph_input(signal.values), [x0]
    if not hasattr(model, "rhs"):
        for u in inputs[:-1]:
            states.append(model._next_without_noise(states[-1], u))
        return t, model._output_of(np.array(states), inputs)
    switches = np.flatnonzero((inputs[1:] != inputs[:-1]).any(axis=1)) + 1
    firsts = np.union1d(0, switches[switches < len(t) - 1])
    times = np.union1d(t[firsts], np.linspace(t[0], t[-1], _POINTS))
    for first, end in zip(firsts, [*t[firsts[1:]], t[-1]], strict=True):
        span = times[(times >= t[first]) & (times <= end)]
        if np.isfinite(states[-1]).all():
            states += _flow(model.rhs(signal.values[first]), states[-1], span)
    times = times[: len(states)]
    return times, model._output_of(np.array(states), inputs[t.searchsorted(times, "right") - 1])


def _draw_inputs(ax: "Axes", signals: dict[str, Any]) -> float:
    """A strip for each signal and channel, at the foot of the axes. Returns their height."""
    values = np.vstack([signal.values for signal in signals.values()])
    channels = range(min(values.shape[1], _MOST_INPUTS))
    strips = [(colour, channel) for colour in signals for channel in channels]
    height = min(0.1, 0.42 / max(len(strips), 1))
    for place, (colour, channel) in enumerate(reversed(strips)):
        strip, signal = ax.inset_axes((0, place * height, 1, height)), signals[colour]
        low, high = values[:, channel].min(), values[:, channel].max()
        shares = (signal.values[:, channel] - low) / (high - low or 1) + 0.5 * (low == high)
        strip.step(signal.t, shares, where="post", color=colour, linewidth=0.9)
        strip.fill_between(signal.t, shares, -0.25, step="post", color=colour, alpha=0.2, lw=0)
        strip.sharex(ax)
        strip.tick_params(bottom=False, labelbottom=False)
        strip.set(ylim=(-0.25, 1.25), yticks=[])
        text = f"u{channel}: {low:.4g}" + f" to {high:.4g}" * bool(low < high)
        strip.text(1.03, 0.5, text, va="center", fontsize="small", transform=strip.transAxes)
    return height * len(strips)


def output_bounds(found: Any, ax: "Axes | None" = None, *, output: int = 0) -> "Axes":
    """Draw an output's proved limits, and the two runs that come nearest, above their inputs.

    Parameters
    ----------
    found : what `rt.output_bounds` returns
    output : int
        Which to draw. Of the inputs, the first three are shown.
    """
    require_field(found, "witnesses", "found", "what rt.output_bounds returns")
    count = len(found.low)
    output = as_count(output, "output", 0, count - 1)
    ax = labelled(ax, "time", "output" if count == 1 else f"output {output}")
    signals = {VERMILION: found.witnesses[count + output], BLUE: found.witnesses[output]}
    extremes = {"highest": found.attained[1][output], "lowest": found.attained[0][output]}
    for (colour, signal), (name, extreme) in zip(signals.items(), extremes.items(), strict=True):
        with quietly(), np.errstate(all="ignore"):
            t, y = _run(found.model, found.x0, signal)
        y, label = drawable(y[:, output]), f"{name} attained, {extreme:.4g}"
        gaps = np.nan_to_num(np.abs(y - extreme), nan=np.inf)
        # On a plateau, the last point.
        nearest = int(np.flatnonzero(gaps <= gaps.min() + 1e-5 * min(gaps[0], 1e300))[-1])
        ax.plot(t, y, "o-", color=colour, lw=1.1, ms=5, markevery=[nearest], label=label)
    for name, limit, sign in (("upper", found.high[output], 1), ("lower", found.low[output], -1)):
        if np.isfinite(limit):
            label = f"proved {name} limit, {limit_text(limit, sign)}"
            ax.axhline(float(drawable(limit)), color="black", ls="--", lw=1, label=label)
        else:
            ax.plot([], [], " ", label=f"no {name} limit proved")
    ax.autoscale_view()
    (low, high), share = ax.get_ylim(), _draw_inputs(ax, signals)
    ax.set_yticks([tick for tick in ax.get_yticks() if low <= tick <= high])
    ax.set_ylim(low - (high - low) * share / (1 - share), high)
    ax.yaxis.label.set_y((1 + share) / 2)
    legend_beside(ax)
    return ax
