import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from torch.nn.utils.parametrize import register_parametrization

import rtsim as rt

KINDS = {
    "svd": rt.nn.SVD,
    "gershgorin": rt.nn.Gershgorin,
    "perron_frobenius": rt.nn.PerronFrobenius,
}
each_kind = pytest.mark.parametrize("kind", KINDS)
each_type = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


def layer(kind, rows, columns, low, high, dtype=torch.float64, free=0):
    columns = rows if kind == "gershgorin" else columns
    linear = torch.nn.Linear(columns + free, rows, dtype=dtype)
    bound = KINDS[kind](low, high, columns=columns if free else None)
    return register_parametrization(linear, "weight", bound)


def assert_within(kind, weight, low, high):
    """With no tolerance, unless the limits leave rounding no room."""
    w, room = weight.detach().double().numpy(), 1e-5 * high * (high - low < 1e-4 * high)
    if kind == "svd":
        sizes = np.linalg.svd(w, compute_uv=False)
    elif kind == "perron_frobenius":
        assert (w >= 0).all()
        sizes = w.sum(1)
    else:
        radii = abs(w - np.diag(np.diag(w))).sum(1)
        sizes = np.r_[np.diag(w) - radii, np.diag(w) + radii]
    assert low - room <= sizes.min()
    assert sizes.max() <= high


@each_kind
@each_type
@given(
    rows=st.integers(1, 40),
    columns=st.integers(1, 40),
    low=st.sampled_from([0, 0.3, 0.9]),
    width=st.sampled_from([0, 0.09, 5]),
    size=st.sampled_from([0, 1e-30, 1, 30, 1e8, 1e30, math.inf]),
    fill=st.sampled_from(["normal", "same", "signs"]),
)
def test_any_raw_parameters_keep_the_bound(kind, dtype, rows, columns, low, width, size, fill):
    torch.manual_seed(rows)
    linear = layer(kind, rows, columns, low, low + width, dtype)
    for raw in linear.parameters():
        noise = torch.randn_like(raw).clamp(-1, 1)
        values = {"normal": noise, "same": torch.ones_like(raw), "signs": noise.sign()}[fill]
        raw.data = min(size, torch.finfo(dtype).max) * values
    assert linear.weight.dtype == dtype
    assert_within(kind, linear.weight, low, low + width)


@each_kind
@each_type
@pytest.mark.parametrize("rate", [0.3, 1e4])
def test_the_bound_holds_after_every_step_against_it(kind, dtype, rate):
    torch.manual_seed(0)
    linear = layer(kind, 5, 3, 0.2, 0.9, dtype)
    optimiser = torch.optim.Adam(linear.parameters(), rate)
    for _ in range(60):
        optimiser.zero_grad()
        (-linear.weight.square().sum()).backward()
        optimiser.step()
        assert_within(kind, linear.weight, 0.2, 0.9)
    assert np.linalg.norm(linear.weight.detach(), 2 if kind == "svd" else np.inf) > 0.88


@each_kind
@pytest.mark.parametrize("shape", [(1, 1), (4, 4), (3, 7), (7, 3)])
@pytest.mark.parametrize("limits", [(0, 1), (0.5, 0.99), (0.9, 0.9)])
def test_it_holds_any_weight_of_the_numpy_version(kind, shape, limits):
    linear = layer(kind, *shape, *limits)
    wanted = rt.stable_weights(linear.weight.shape, kind, low=limits[0], high=limits[1], seed=1)
    linear.weight = torch.tensor(wanted)
    assert_allclose(linear.weight.detach(), wanted, atol=1e-13)


@each_kind
def test_gradients(kind):
    torch.manual_seed(0)
    bound = KINDS[kind](0.1, 0.9)
    raw = [
        torch.randn_like(own).requires_grad_() for own in bound.right_inverse(torch.eye(3).double())
    ]
    assert torch.autograd.gradcheck(bound, raw)
    zeros = [torch.zeros_like(own).requires_grad_() for own in raw]
    assert all(own.isfinite().all() for own in torch.autograd.grad(bound(*zeros).sum(), zeros))


@each_kind
def test_further_columns_stay_free(kind):
    linear = layer(kind, 3, 3, 0, 0.5, free=2)
    linear.weight = torch.full((3, 5), 7.0, dtype=torch.float64)
    assert (linear.weight[:, 3:] == 7).all()
    assert_within(kind, linear.weight[:, :3], 0, 0.5)


@each_kind
def test_a_layer_is_stored_copied_and_imported(kind):
    linear, other = (layer(kind, 3, 4, 0, 0.9, torch.float32) for _ in range(2))
    other.load_state_dict(linear.state_dict())
    assert torch.equal(copy.deepcopy(other).weight, linear.weight)
    imported = rt.from_torch(torch.nn.Sequential(linear, torch.nn.Tanh()))
    assert_allclose(imported.weights[0], linear.weight.detach(), atol=1e-6)
    assert_within(kind, torch.tensor(imported.weights[0]), 0, 0.9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rt.nn.SVD(0.9, 0.5), "low must not exceed high"),
        (lambda: rt.nn.SVD(0, math.nan), "high"),
        (lambda: rt.nn.Gershgorin().right_inverse(torch.ones(2, 3)), "needs square weights"),
        (lambda: rt.nn.SVD(columns=4).right_inverse(torch.ones(2, 3)), "4 or more columns"),
        (lambda: rt.nn.SVD().right_inverse(torch.ones(2)), "must be a matrix"),
        (lambda: rt.nn.SVD().right_inverse(torch.ones(2, 2) / 0), "finite"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(rt.InputError, match=message):
        call()
