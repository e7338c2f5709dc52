import numpy as np
import pytest
from numpy.testing import assert_allclose

import rtsim as rt
from rtsim._simulate.methods import METHODS
from tests.support import TIGHT, load_cases, realization_model

CASES = load_cases("realization")
NETWORKS = [name for name, case in CASES.items() if case["kind"] != "polynomial"]
SATURATED = [name for name in NETWORKS if name.startswith("saturation")]


def run(model, case, **options):
    plan = case["simulation"]
    u = rt.Signal([0, *plan["switch_times"]], np.array(case["alphabet"])[plan["word"]])
    return rt.simulate(model, [0, plan["T"]], u, **options)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", CASES)
def test_output(name, method):
    case = CASES[name]
    found = run(realization_model(case), case, method=method, **TIGHT)
    assert_allclose(found.y[-1], case["simulation"]["y"], atol=1e-9)


@pytest.mark.parametrize("name", NETWORKS)
def test_embedding_has_the_known_size_and_verifies(name):
    case, truth = CASES[name], CASES[name]["truth"]
    system = rt.embed(realization_model(case), case["alphabet"])
    assert (system.dim, system.degree) == (truth["embedding_dim"], truth["embedding_degree"])
    assert [matrix.nnz for matrix in system.coefficients] == truth["embedding_monomials"]
    assert rt.verify(system, seed=0).ok


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", sorted(set(NETWORKS) - set(SATURATED)))
def test_embedding_gives_the_output_factored_and_expanded(name, method):
    case = CASES[name]
    system = rt.embed(realization_model(case), case["alphabet"])
    for form in (system, system.replace(output=system.output)):
        found = run(form, case, method=method, relift=False, **TIGHT)
        assert_allclose(found.y[-1], case["simulation"]["y"], atol=1e-9)
    assert run(system, case, method=method, relift=False).drift < 1e-6


@pytest.mark.parametrize("accuracy", [TIGHT, {}], ids=["tight", "default"])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", SATURATED)
def test_saturation_spoils_only_the_raw_field(name, method, accuracy):
    case = CASES[name]
    system = rt.embed(realization_model(case), case["alphabet"])
    with pytest.warns(rt.Warning, match="drift.*relift=True"):
        assert run(system, case, method=method, relift=False, **accuracy).drift > 1e-3
    found = run(system, case, method=method, **accuracy)
    assert_allclose(found.y[-1], case["simulation"]["y"], atol=1e-9 if accuracy else 1e-6)
