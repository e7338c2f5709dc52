"""The whole job on two seeded models, with no files to bring."""

from time import perf_counter

import click
import numpy as np

from .._engine import targets
from .._errors import Error
from .._models.markov import DMM
from .._models.mlp import MLP
from .._models.odelstm import ODELSTM
from .._models.signal import Signal
from .._realization.embed import embed
from .._realization.verify import verify
from .._simulate.progress_bar import progress_bar
from .._simulate.sample import sample
from .._simulate.simulate import simulate
from .._simulate.threads import thread_count
from .._stability.study import study
from .._validation import Floats
from ..plot._style import new_figure
from . import options
from .output import PICTURES, check_target, print_json, write_figure

_CELLS, _MEMBERS = 8, 256
_SAMPLES, _STEPS = 200_000, 100


def _weights(rng: np.random.Generator, *shape: int) -> Floats:
    return rng.normal(0, shape[-1] ** -0.5, shape)


def _make_lstm(rng: np.random.Generator) -> ODELSTM:
    n = _CELLS
    U0, U = 0.3 * _weights(rng, n, n) - 1.5 * np.eye(n), 0.5 * _weights(rng, 4, n, n)
    C = np.hstack([_weights(rng, 1, n), np.zeros((1, n))])
    return ODELSTM(U0, U, _weights(rng, 4, n, 1), 0.3 * _weights(rng, 4, n), C)


def _make_dmm(rng: np.random.Generator) -> DMM:
    turn = 0.97 * np.array([[np.cos(0.3), -np.sin(0.3)], [np.sin(0.3), np.cos(0.3)]])
    basis = np.linalg.qr(rng.standard_normal((8, 2)))[0]
    mean = MLP([basis / 2, 2 * turn @ basis.T], activation="tanh")
    scale = MLP(
        [_weights(rng, 8, 2), 0.3 * _weights(rng, 2, 8)], [None, [-2, -2]], output="softplus"
    )
    return DMM(mean, scale, emission=MLP([[[1, 0]]]), x0=[4, 0])


@click.command()
@click.option("--report", "--out", default="rtsim-demo.png", show_default=True, help="The picture.")
@options.as_json
def demo(report: str, as_json: bool) -> None:
    """Embed and verify an ODE-LSTM, and study a DMM; needs no files."""
    check_target(report, "--report", PICTURES)
    rng = np.random.default_rng(0)
    network, dmm = _make_lstm(rng), _make_dmm(rng)
    u = Signal(np.arange(10), rng.choice([-1.5, 0, 1.5], 10))
    t, starts = np.linspace(0, 10, 201), 0.5 * rng.standard_normal((_MEMBERS, network.dim))

    system = embed(network, u.alphabet)
    checked = verify(system, seed=0)
    began = perf_counter()
    lifted = simulate(system, t, u, starts)
    simulating = perf_counter() - began
    gap = float(np.abs(lifted.y - simulate(network, t, u, starts).y).max())
    with progress_bar():
        began = perf_counter()
        sample(dmm, _STEPS, _SAMPLES, seed=0)
        sampling = perf_counter() - began
    found = study(dmm, steps=_STEPS, seed=0)
    studying = perf_counter() - began - sampling

    figure = new_figure(width=11)
    left, right = figure.subplots(1, 2)
    lifted.plot(left).set_title("ODE-LSTM, integrated as its polynomial embedding")
    found.plot(right).set(title="Deep Markov model", xlabel="step")
    write_figure(figure, report)
    if as_json:
        seconds = {"simulate": simulating, "sample": sampling, "study": studying}
        results = {"verification": checked.to_dict(), "study": found.to_dict()}
        print_json(results | {"output_gap": gap, "seconds": seconds, "picture": report})
    else:
        click.echo(
            f"{network!r} becomes\n{system!r}\n{checked!r}\n"
            f"{_MEMBERS:,} trajectories of it took {1e3 * simulating:.0f} ms, and match the "
            f"network's outputs within {gap:.1g}.\n\n"
            f"{dmm!r}\n{found!r}\n"
            f"Sampling {_SAMPLES:,} paths took {1e3 * sampling:.0f} ms: "
            f"{_SAMPLES * _STEPS / sampling / 1e6:.0f} million sample-steps a second "
            f"({targets.isa}, threads: {thread_count(None)}).\n\n"
            f"The trajectories are drawn in {report}."
        )
    if not checked.ok:
        raise Error("The embedding failed its verification.")
