"""The C side refuses a tape that would leave its arrays."""

import numpy as np
import pytest

import rtsim as rt
from rtsim._engine import _kernels
from rtsim._engine.instructions import Operation
from rtsim._simulate.gradients.recursion import Recursion
from tests.gradients.test_recursion import network
from tests.support import behaviour, every_model, random_rnn, scalar_system

HUGE = 2**31 - 1


@pytest.fixture(scope="module")
def tapes():
    """The arguments of every tape that a run of each kind of model makes."""
    seen, make = [], _kernels.Tape

    def noting(*arrays, **sizes):
        seen.append((arrays, sizes))
        return make(*arrays, **sizes)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_kernels, "Tape", noting)
        for model in every_model().values():
            behaviour(model)
        rt.simulate(random_rnn(), [0, 1], [0, 0], method="taylor")
        rt.simulate(rt.embed(random_rnn(), np.eye(2)), [0, 1], [0, 1], relift=False, method="radau")
        rt.simulate(scalar_system(0, 1, -1), [0, 1], method="taylor")
        step, p = network((5, 40, 4), np.random.default_rng(0))
        for members in (1, 20):
            run = Recursion(step, p.nodes).run(p.theta, np.ones((members, 4)), np.ones((1, 2, 1)))
            run.pull_back(run.x)
    used = {row[0] for (_, code, *_), _ in seen for row in code}
    assert used >= set(Operation) - {Operation.TABLE}
    return [own for own in seen if len(own[0][1])]


def assert_refused(*arrays, **sizes):
    with pytest.raises(rt.Error, match="unsafe to run"):
        _kernels.Tape(*arrays, **sizes)


@pytest.mark.parametrize("wrong", [-1, HUGE + 1, 2**62])
def test_any_wrong_field_of_an_instruction(tapes, wrong):
    for (target, code, *rest), sizes in tapes:
        for place in np.ndindex(code.shape):
            changed = code.copy()
            changed[place] = wrong
            assert_refused(target, changed, *rest, **sizes)


@pytest.mark.parametrize("wrong", [-1, HUGE])
def test_any_wrong_index(tapes, wrong):
    for (target, code, indices, values), sizes in tapes:
        for place in range(0, len(indices), 1 + len(indices) // 200):
            changed = indices.copy()
            changed[place] = wrong
            assert_refused(target, code, changed, values, **sizes)


def test_arrays_that_are_too_short(tapes):
    for (target, code, indices, values), sizes in tapes:
        assert_refused(target, code, indices[:-1], values, **sizes)
        assert_refused(target, code, indices, values, **sizes | {"rows": sizes["states"]})
        if len(values):
            assert_refused(target, code, indices, values[:-64], **sizes)
