"""The verb that gives a verdict."""

from .._models.base import Discrete, Dynamical
from .._models.distributions import Box, Gaussian
from .._models.signal import Signal
from .._simulate.arguments import require_continuous, require_dynamical
from .._simulate.devices import as_device
from .._validation import ArrayLike
from .chain_study import study_chain
from .flow_study import study_flow
from .study_result import Study

DEFAULT_SAMPLES = 10_000


def study(
    model: Dynamical,
    u: ArrayLike | Signal | Box | None = None,
    x0: ArrayLike | Gaussian | None = None,
    *,
    steps: int | None = None,
    samples: int | None = None,
    seed: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
) -> Study:
    """Decide whether E‖x‖² stays bounded, by a proof if possible and else by an estimate.

    Parameters
    ----------
    model : any model with a state
    u : array_like, Signal or Box, optional
        The verdict covers every input in the box around these values, switching freely. Paths
        draw from a box anew at every step.
    x0 : array_like or Gaussian, optional
        A DMM's own start by default; an ODE's own start plus N(0, I).
    steps : int, optional
        By default the rows of `u`, or 200. An ODE's step is a row, or one unit of model time.
    samples : int, optional
        The paths in `.ensemble`: by default 10,000, or 256 of an ODE. Neither this nor `steps`
        changes a DMM's verdict or growth rates.
    seed, threads
        As in `sample`.
    device : {"cpu", "cuda"}
        Where the paths of `.ensemble` run. Proofs and searches always run on the CPU.
    """
    require_dynamical(model)
    device = as_device(device)
    if isinstance(model, Discrete):
        samples = DEFAULT_SAMPLES if samples is None else samples
        return study_chain(model, u, x0, steps, samples, seed, threads, device)
    return study_flow(require_continuous(model), u, x0, steps, samples, seed, threads, device)
