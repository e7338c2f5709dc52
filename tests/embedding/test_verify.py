import json

import numpy as np
import pytest

import rtsim as rt
from rtsim._graph import nodes
from tests.support import random_lstm, random_rnn

LETTERS = [[1, 0], [-1, 0.5]]
NETWORKS = [random_rnn(), random_lstm(2).with_units(u=(1, 2), y=(3, 4), time=5)]


def failures(*arguments):
    found = rt.verify(*arguments, seed=0)
    assert found.ok == all(check.ok for check in found.checks)
    return {check.name for check in found.checks if not check.ok}


def plain_copy(system, **changes):
    parts = {
        key: getattr(system, key)
        for key in ("coefficients", "exponents", "alphabet", "output", "x0")
    }
    return rt.PolynomialSystem(**parts | changes)


@pytest.mark.parametrize("net", NETWORKS, ids=repr)
def test_an_embedding_and_its_tensors_pass(net):
    system = rt.embed(net, LETTERS)
    found = rt.verify(system, seed=0)
    assert [c.name for c in found.checks] == [
        "identity",
        "tensors",
        "output",
        "start",
        "trajectories",
    ]
    assert found.ok
    assert found.max_error < 1e-9
    assert json.loads(json.dumps(found.to_dict()))["checks"][0]["error"] == 0
    assert not failures(plain_copy(system), net)


@pytest.mark.parametrize("net", NETWORKS, ids=repr)
def test_one_changed_coefficient_fails(net):
    system, rng = rt.embed(net, LETTERS), np.random.default_rng(0)
    for letter in (0, 1, 0, 1):
        coefficients = system.coefficients
        coefficients[letter].data[rng.integers(coefficients[letter].nnz)] *= 1 + 1e-6
        assert "tensors" in failures(system.replace(coefficients=coefficients), net)


def test_a_wrong_output_start_or_network_fails():
    net = random_rnn()
    system = rt.embed(net, LETTERS)
    assert failures(plain_copy(system, output=system.output * 1.001), net) == {
        "output",
        "trajectories",
    }
    assert failures(plain_copy(system, x0=system.x0 + 1e-9), net) == {"start"}
    assert failures(system, net.replace(A=np.nextafter(net.A, 9))) == {"identity"}


def test_a_fault_in_the_lifting_rules_fails(monkeypatch):
    monkeypatch.setattr(nodes, "polynomial_slope", lambda P, value, rate: value * rate)
    assert failures(rt.embed(random_rnn(), LETTERS)) == {"identity", "tensors", "trajectories"}


def test_a_network_that_blows_up_still_verifies():
    gates = ["zero", "identity", "zero", "zero", "identity"]
    net = rt.ODELSTM([[0]], np.ones((4, 1, 1)), None, None, activations=gates, x0=[5, 5])
    assert not failures(rt.embed(net))


def test_large_tensors_are_skipped_by_name():
    found = rt.verify(rt.embed(random_lstm(32), LETTERS), seed=0)
    assert (found.ok, found.skipped) == (True, ("tensors",))


def test_bad_arguments_are_named():
    system = rt.embed(random_rnn(), LETTERS)
    with pytest.raises(rt.InputError, match="network must be"):
        rt.verify(plain_copy(system))
    with pytest.raises(rt.InputError, match=r"15 states.*12 states"):
        rt.verify(system, random_rnn(4))
