"""Small models from formulas, which take each state and then each input as an argument."""

import torch

import rtsim as rt


def model_of(formula, states, kind="ode", inputs=0, **options):
    def autonomous(x):
        return torch.stack(formula(*x.unbind(-1)), -1)

    def driven(x, u):
        return torch.stack(formula(*x.unbind(-1), *u.unbind(-1)), -1)

    function = driven if inputs else autonomous
    return rt.from_torch(function, states=states, inputs=inputs, kind=kind, **options)
