"""Random graphs, as the steps of a Formula, and their values by NumPy."""

import numpy as np
from hypothesis import strategies as st

from tests.support import ACTIVATIONS, weights

# Sizes on both sides of each panel's height and each tile's width.
SIZES = st.integers(1, 14) | st.sampled_from([17, 25, 33, 65])
BATCHES = st.integers(1, 10) | st.sampled_from([23, 24, 25, 33, 65, 130])
SEEDS = st.integers(0, 2**32 - 1)
ANY = [name for name in ACTIVATIONS if name != "exp"]
SMOOTH = ["identity", "tanh", "sigmoid", "softplus", "silu"]
_BINARY = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply}


@st.composite
def graphs(draw, states, inputs, outputs, activations=ANY, widths=SIZES):
    """The result reads every step, so that none is dropped as unused."""
    rng, steps, sizes = np.random.default_rng(draw(SEEDS)), [], [states, inputs]

    def append(size, *step):
        steps.append(step)
        sizes.append(size)
        return len(sizes) - 1

    def earlier():
        return draw(st.sampled_from([i for i in reversed(range(len(sizes))) if sizes[i]]))

    def affine(source, size):
        return append(
            size, "affine", [source], weights(rng, size, sizes[source]), weights(rng, size)
        )

    def gather(sources, size):
        return append(
            size, "gather", sources, rng.integers(0, sum(sizes[i] for i in sources), size)
        )

    for _ in range(draw(st.integers(0, 9))):
        kind = draw(st.sampled_from(["affine", "activate", "gather", "constant", *_BINARY]))
        source = earlier()
        if kind == "affine":
            affine(source, draw(widths))
        elif kind == "activate":
            append(sizes[source], kind, [source], draw(st.sampled_from(activations)))
        elif kind == "gather":
            gather([source, earlier()], draw(widths))
        elif kind == "constant":
            append(size := draw(widths), kind, [], rng.standard_normal(size))
        else:
            other = earlier()
            other = other if sizes[other] == sizes[source] else gather([other], sizes[source])
            if kind == "multiply":
                other = append(sizes[other], "activate", [other], "tanh")
            append(sizes[source], kind, [source, other])
    used = [i for i, size in enumerate(sizes) if size]
    affine(append(sum(sizes), "gather", used, np.arange(sum(sizes))), outputs)
    return steps


def by_numpy(steps, x, u):
    values = [x, np.broadcast_to(u, (*x.shape[:-1], np.shape(u)[-1]))]
    for kind, sources, *settings in steps:
        given = [values[source] for source in sources]
        if kind == "affine":
            values.append(given[0] @ settings[0].T + settings[1])
        elif kind == "activate":
            values.append(ACTIVATIONS[settings[0]](given[0]))
        elif kind == "gather":
            values.append(np.concatenate(given, -1)[..., settings[0]])
        elif kind == "constant":
            values.append(np.broadcast_to(settings[0], (*x.shape[:-1], len(settings[0]))))
        else:
            values.append(_BINARY[kind](*given))
    return values[-1]
