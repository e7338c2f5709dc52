"""Inputs that break simulators, where no one verb's tests are their home."""

import pickle
import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import rtsim as rt
from tests.support import linear_dmm, random_dmm, random_rnn, scalar_dmm

AWKWARD = {
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, -1)[..., ::2],
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "read-only": lambda a: np.broadcast_to(a, a.shape),
    "big-endian": lambda a: a.astype(">f8"),
    "integer": lambda a: a.astype(np.int8),
    "tensor": lambda a: torch.tensor(a, requires_grad=True),
}


@pytest.mark.parametrize("form", AWKWARD)
def test_every_verb_reads_awkward_arrays_and_leaves_them_alone(form):
    def results(t, u, x0):
        net, dmm = random_rnn(3), random_dmm(m=2)
        return [
            rt.simulate(net, t, rt.Signal(t, u), x0).x,
            rt.sample(dmm, 3, 2, u, x0, seed=0).mean,
            rt.compare(dmm, u, np.eye(3), x0=x0[0], seed=0).y,
            dmm.transition(x0, u[:2])[0],
            rt.embed(net, u).lift(x0),
        ]

    plain = (
        np.arange(3.0),
        np.array([[1.0, 2], [0, -1], [1, 1]]),
        np.array([[1.0, 0, 2], [0, 1, 1]]),
    )
    given = [AWKWARD[form](own.copy()) for own in plain]
    assert all(map(np.array_equal, results(*given), results(*plain)))
    assert [own.tolist() for own in given] == [own.tolist() for own in plain]


def test_a_norm_beyond_the_root_of_the_largest_number():
    held = linear_dmm(np.eye(2), np.zeros((2, 2))).replace(x0=[3e200, 4e200])
    assert rt.escape_probability(held, 1, rt.Exceeds(4.999e200), seed=0).value == 1
    with pytest.warns(rt.Warning, match="No path reached"):
        assert rt.escape_probability(held, 1, rt.Exceeds(5.001e200), seed=0).value == 0
    still = rt.ODERNN(np.zeros((2, 2)), x0=held.x0)
    run = rt.simulate(still, [0, 1], stop=rt.Exceeds([4.999e200, 5.001e200]))
    assert run.status.tolist() == ["stopped", "ok"]


@pytest.mark.filterwarnings("ignore::rtsim.Warning")
def test_a_transient_that_overflows_float32_is_not_instability():
    A = (0.9 * np.eye(30) + 5 * np.eye(30, k=1)).astype(np.float32)
    dmm = rt.DMM(rt.MLP([A]), rt.MLP([0 * A], [1]))
    assert rt.sample(dmm, 300, 50, seed=0, dtype="float32").diverged == 50
    assert rt.study(dmm, samples=50, seed=0).verdict != "unstable"


@pytest.mark.filterwarnings("ignore::rtsim.Warning")
def test_growth_is_found_where_paths_underflow():
    gain = np.float32([[0.9]])
    dmm = rt.DMM(rt.MLP([gain]), rt.MLP([gain], output="abs"), x0=[1])
    assert not rt.sample(dmm, 2000, 99, seed=0, dtype="float32").mean[-1]
    found = rt.study(dmm, steps=2000, samples=99, seed=0)
    for estimate in (found.far_field, found.moment_lyapunov):
        assert np.exp(estimate.value) == pytest.approx(1.62, abs=0.01)


def test_a_stable_matrix_need_not_contract():
    A = np.array([[0.5, 10], [0, 0.5]])
    assert rt.affine_form(rt.MLP([A]), [1, 1]).norms()[0] == pytest.approx(10.0249378106, abs=1e-9)
    assert rt.certify(linear_dmm(A, 0 * A)).rate == pytest.approx(0.25, abs=1e-3)


def test_row_sums_do_not_bound_the_2_norm():
    A = np.tile([1.0, 0, 0, 0], (4, 1))
    form = rt.affine_form(rt.MLP([A]), np.ones(4))
    assert [form.norms(p)[0] for p in (2, np.inf)] == pytest.approx([2, 1])
    assert not rt.certify(rt.DMM(rt.MLP([A]), rt.MLP([0 * A], [1]))).holds


def test_every_result_pickles():
    dmm, net = scalar_dmm(0.5, 1), random_rnn(2, 1)
    results = [
        rt.simulate(net, [0, 1], [1]),
        rt.study(dmm, samples=99, seed=0),
        rt.compare(dmm, None, [0, 1], seed=0),
        rt.certify(dmm),
        rt.verify(rt.embed(net, [0, 1]), seed=0),
        rt.analyze(net, seed=0),
        rt.reduce(net),
    ]
    for result in results:
        assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64"
)
@pytest.mark.unsanitized
def test_a_processor_without_avx2():
    code = (
        "import rtsim as rt; run = rt.simulate(rt.ODERNN([[-1]], x0=[30]), [0, 30])\n"
        "print(*rt._engine.targets.AVAILABLE, f'{run.x[1, 0]:.5f}')"
    )
    command = ["qemu-x86_64", "-cpu", "Nehalem", sys.executable, "-c", code]
    run = subprocess.run(command, capture_output=True, text=True, env={})
    assert run.stdout.split() == ["baseline", "0.48121"], run.stderr
