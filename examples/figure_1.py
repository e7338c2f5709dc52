"""Figure 1 of Drgoňa et al., "On the Stochastic Stability of Deep Markov Models", with numbers.

Every weight matrix has a norm just below 1. Thin lines are paths, and bold ones their means.

    python examples/figure_1.py [--models 20] [--out figure-1.png]
"""

import argparse
import warnings
from collections import Counter
from itertools import product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import rtsim as rt

FACTORISATIONS = ("svd", "gershgorin")
ACTIVATIONS = ("relu", "selu", "softplus", "tanh")
STEPS = 100
ANGLES = np.linspace(0, 2 * np.pi, 12, endpoint=False) + 0.2
STARTS = 5 * np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])


def model(factorisation: str, activation: str, seed: int) -> rt.DMM:
    return rt.random_dmm(
        2, factorisation, low=0.98, high=0.999, activation=activation, bias=0, noise=0.1, seed=seed
    )


def draw_portrait(dmm: rt.DMM, ax: Axes) -> None:
    for seed, start in enumerate(STARTS):
        runs = rt.sample(dmm, STEPS, 1000, x0=start, seed=seed, keep=3)
        ax.plot(*runs.paths.T, color="#56B4E9", linewidth=0.4)
        ax.plot(*runs.mean.T, color="#0072B2", linewidth=1.5, zorder=3)
        ax.plot(*runs.mean[-1], "o", color="#D55E00", markersize=4, zorder=4)
    ax.set(xlim=(-8, 8), ylim=(-8, 8), aspect="equal")


def table_row(factorisation: str, activation: str, models: int) -> str:
    """Verdicts, then medians over the models; all paths start from (3, 4)."""
    dmms = [model(factorisation, activation, seed) for seed in range(models)]
    studies = [rt.study(dmm, x0=[3, 4], steps=STEPS, samples=2000, seed=0) for dmm in dmms]
    verdicts = Counter(found.verdict for found in studies)
    proved = sum(found.basis == "proof" for found in studies)
    rate = np.median([np.exp(found.far_field.value) for found in studies])
    size = np.median([np.linalg.norm(found.ensemble.mean[-1]) for found in studies])
    spread = np.median([np.sqrt(found.ensemble.var[-1].sum()) for found in studies])
    counts = " | ".join(str(verdicts[name]) for name in ("stable", "unstable", "inconclusive"))
    return (
        f"| {factorisation} | {activation} | {counts} | {proved} | {rate:.2f} | {size:.2g} | "
        f"{spread:.2g} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Phase portraits of marginally stable DMMs.")
    parser.add_argument("--models", type=int, default=20, help="for each row of the table")
    parser.add_argument("--out", default="figure-1.png")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", rt.Warning)

    figure = Figure(figsize=(11, 5.8), dpi=80, layout="constrained")
    axes = figure.subplots(len(FACTORISATIONS), len(ACTIVATIONS), sharex=True, sharey=True)
    figure.supxlabel("first state")
    figure.supylabel("second state")
    print(
        "| Weights | Activation | Stable | Unstable | Inconclusive | Proved | ρ | Mean | Spread |"
    )
    print("|---" * 9 + "|")
    for kind, ax in zip(product(FACTORISATIONS, ACTIVATIONS), axes.flat, strict=True):
        draw_portrait(model(*kind, seed=0), ax)
        ax.set_title(", ".join(kind))
        print(table_row(*kind, arguments.models), flush=True)
    figure.savefig(arguments.out)


if __name__ == "__main__":
    main()
