import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_allclose
from onnx import helper, numpy_helper

import rtsim as rt
from tests.modules import (
    STEPS,
    Gated,
    M,
    N,
    assert_same_step,
    export,
    plain_dmm,
    stack,
    step_module,
    torch_results,
)

# The new exporter takes a second for each module, so it gets those that it spells differently.
SPELT_ANEW = [
    "softplus",
    "softplus_beta",
    "gate",
    "gelu",
    "clamp",
    "layer_norm",
    "gru_cell",
    "lstm_cell",
    "in_place",
    "spectral_norm",
    "hardswish",
]


def written(path, nodes, inputs, outputs, opset=17, **constants):
    def listed(shapes):
        return [
            helper.make_tensor_value_info(k, onnx.TensorProto.DOUBLE, v) for k, v in shapes.items()
        ]

    stored = [numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items()]
    graph = helper.make_graph(nodes, "step", listed(inputs), listed(outputs), stored)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]), path)
    return path


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "model.onnx"


@pytest.mark.parametrize(
    ("name", "dynamo"),
    [(name, False) for name in STEPS if name not in ("einsum", "spectral_norm")]
    + [(name, True) for name in SPELT_ANEW],
)
def test_each_operation(name, dynamo, path):
    module = step_module(name)
    assert_same_step(rt.load(export(module, path, dynamo=dynamo), kind="map"), module, 1e-5)


@pytest.mark.parametrize("dynamo", [False, True])
def test_plain_and_gated_dmms_are_recognised(dynamo, path):
    module = plain_dmm()
    assert_same_step(dmm := rt.load(export(module, path, dynamo=dynamo)), module)
    assert (type(dmm), dmm.scale.output) == (rt.DMM, "softplus")
    module = Gated(100, 200)
    assert_same_step(dmm := rt.load(export(module, path, [(1, 100)], dynamo=dynamo)), module)
    assert isinstance(dmm, rt.GatedDMM)


@pytest.mark.parametrize("opset", [9, 11, 13, 17, 20])
@pytest.mark.parametrize("name", ["clamp", "slices", "split", "layer_norm", "gelu", "batch_norm"])
def test_opsets(name, opset, path):
    module = step_module(name)
    assert_same_step(rt.load(export(module, path, opset_version=opset), kind="map"), module, 1e-5)


@pytest.mark.parametrize("lead", [(), (1,), (N,), (2, 3)])
def test_any_batch_axes(lead, path):
    module = plain_dmm()
    assert_same_step(rt.load(export(module, path, [(*lead, N), (*lead, M)])), module)


def test_a_function_serves_as_a_read_out(path):
    module = stack(N, 5, 1)
    emission = rt.load(export(module, path, [(1, N)]))
    dmm = rt.load(export(plain_dmm(), path)).replace(emission=emission, x0=np.ones(N))
    assert_allclose(rt.sample(dmm, 1, 2, [0, 0]).y_mean[0], torch_results(module, np.ones(N)))


def test_one_tensor_for_the_state_and_the_input(path):
    module = stack(N + M, 5, N)
    net = rt.load(export(module, path, [(1, N + M)]), kind="ode")
    v = np.arange(6.0)
    assert_allclose(net.rhs(v[N:])(0, v[:N]), torch_results(module, v))


@pytest.mark.parametrize("transB", [0, 1])
@pytest.mark.parametrize("bias", [(), (2,), (1, 2)])
def test_gemm_follows_the_specification(transB, bias, path):
    B, C = np.array([[1.0, 2], [3, 4]]), np.random.default_rng(0).standard_normal(bias)
    settings = {"alpha": 0.5, "beta": -2.0, "transA": 1, "transB": transB}
    nodes = [
        helper.make_node("Transpose", ["x"], ["columns"]),
        helper.make_node("Gemm", ["columns", "B", "C"], ["y"], **settings),
    ]
    function = rt.load(written(path, nodes, {"x": ["b", 2]}, {"y": ["b", 2]}, B=B, C=C))
    assert_allclose(function([[1, 0]]), 0.5 * (B.T if transB else B)[:1] - 2 * C)


def test_matmul_with_add_and_constant_nodes(path):
    weight = numpy_helper.from_array(np.array([[1.0, 2], [3, 4]]))
    nodes = [
        helper.make_node("Constant", [], ["W"], value=weight),
        helper.make_node("MatMul", ["x", "W"], ["product"]),
        helper.make_node("Add", ["b", "product"], ["y"]),
    ]
    function = rt.load(written(path, nodes, {"x": ["b", 2]}, {"y": ["b", 2]}, b=[10.0]))
    assert (type(function), function([1, 0]).tolist()) == (rt.MLP, [11, 12])


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (helper.make_node("Hardmax", ["x"], ["y"], "top"), r"Hardmax, at node 0 \('top'\)"),
        (helper.make_node("Relu", ["x"], ["y"], domain="ai.other"), "not supported"),
        (helper.make_node("RandomNormalLike", ["x"], ["y"]), "RandomNormalLike"),
        (helper.make_node("MatMul", ["x", "absent"], ["y"]), "absent"),
        (helper.make_node("MatMul", ["x", "W"], ["y"]), "not valid ONNX"),
    ],
)
def test_graphs_that_are_refused(node, message, path):
    written(path, [node], {"x": [1, 2]}, {"y": [1, 2]}, W=np.ones((3, 3)))
    with pytest.raises(rt.InputError, match=message):
        rt.load(path, kind="map")


def test_a_single_output_needs_its_kind(path):
    with pytest.raises(rt.InputError, match="kind='ode' or kind='map'"):
        rt.load(export(step_module("tanh"), path))


def test_damaged_files_are_refused(path):
    whole = export(plain_dmm(), path).read_bytes()
    for length in range(0, len(whole), 97):
        path.write_bytes(whole[:length])
        with pytest.raises(rt.InputError, match=path.name):
            rt.load(path)


def test_weights_beside_the_file_are_read_and_none_elsewhere(path):
    module = plain_dmm()
    stored = onnx.load(export(module, path))
    onnx.save(stored, path, save_as_external_data=True, location="weights", size_threshold=0)
    assert_same_step(rt.load(path), module)
    stored = onnx.load(path, load_external_data=False)
    for tensor in stored.graph.initializer:
        tensor.external_data[0].value = "../weights"
    (inner := path.parent / "inner").mkdir()
    (inner / path.name).write_bytes(stored.SerializeToString())
    with pytest.raises(rt.InputError, match="weights"):
        rt.load(inner / path.name)


def test_no_torch_is_needed(path):
    export(plain_dmm(), path)
    script = f"import sys, rtsim; rtsim.load({str(path)!r}); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_attributes_act_as_specified(tmp_path):
    def loaded(*nodes, opset=18, **constants):
        shapes = ({name: [1, 3]} for name in "xy")
        path = written(tmp_path / "m.onnx", nodes, *shapes, opset, **constants)
        return rt.load(path, kind="map").transition([0.5, -1.5, 2])[0].tolist()

    node = helper.make_node
    like = node("CastLike", ["two", "x"], ["e"]), node("Pow", ["x", "e"], ["y"])
    assert loaded(*like, two=2) == [0.25, 2.25, 4]
    assert loaded(node("Clip", ["x"], ["y"], min=-1.0, max=1.0), opset=10) == [0.5, -1, 1]
    with pytest.raises(rt.InputError, match=r"ScatterND.*reduction 'add'"):
        loaded(node("ScatterND", ["x", "i", "v"], ["y"], reduction="add"), i=[[0, 1]], v=[2.0])
    dropped = node("Dropout", ["W", "p", "on"], ["V"], seed=1), node("MatMul", ["x", "V"], ["y"])
    with pytest.raises(rt.InputError, match="training mode"):
        loaded(*dropped, W=np.ones((3, 3)), p=0.5, on=True)
