"""Examples 4.2 to 4.5 of Gonzalez et al.: ODE-LSTMs of one cell, whose gates read x z + u."""

import numpy as np

import rtsim as rt


def cell(gates: list[str], output: list[int], x0: list[float]) -> rt.ODELSTM:
    ones = np.ones((4, 1, 1))
    return rt.ODELSTM([[0]], ones, ones, None, output, activations=[*gates, "identity"], x0=x0)


def show(title: str, net: rt.ODELSTM, alphabet: list[float]) -> None:
    found, smaller = rt.analyze(net, alphabet, seed=0), rt.reduce(rt.embed(net, alphabet), seed=0)
    print(f"== {title}\n{found}\nIts embedding has {smaller.original_dim} states, and reduces to")
    lifted = rt.analyze(smaller.model, seed=0)
    print(f"{smaller.model}, with accessible={lifted.accessible} and minimal={lifted.minimal}\n")


def main() -> None:
    forget_only = ["zero", "sigmoid", "zero", "zero"]
    show("4.2 as printed: it starts at an equilibrium", cell(forget_only, [1, 0], [0, 2]), [0.5])
    show("4.2 from x = 0.25", cell(forget_only, [1, 0], [0.25, 2]), [0.5])
    for title, forget, admit in [
        ("4.3: the embedding reduces from 11 states to 4", "sigmoid", "one"),
        ("4.4: the network is accessible, and its embedding is not", "zero", "sigmoid"),
        ("4.5: accessible and observable, so minimal", "sigmoid", "sigmoid"),
    ]:
        show(title, cell(["sigmoid", forget, admit, "sigmoid"], [0, 1], [0, 0]), [0, 1])


if __name__ == "__main__":
    main()
