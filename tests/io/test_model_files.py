import json
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose

import rtsim as rt
from tests.support import behaviour, every_model, random_rnn

MODELS = every_model()
FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format_1"


@pytest.fixture
def saved(tmp_path):
    rt.save(random_rnn(), tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def rewrite(path, change):
    with safetensors.safe_open(path, "numpy") as stored:
        description = json.loads(stored.metadata()["rtsim"])
    tensors = safetensors.numpy.load(path.read_bytes())
    change(description, tensors)
    safetensors.numpy.save_file(tensors, path, {"rtsim": json.dumps(description)})


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_round_trip_keeps_every_bit(model, tmp_path):
    rt.save(model, tmp_path / "model")
    loaded = rt.load(str(tmp_path / "model"))
    assert repr(loaded) == repr(model)
    assert np.array_equal(behaviour(loaded), behaviour(model))
    assert os.listdir(tmp_path) == ["model"]


@pytest.mark.parametrize("name", MODELS)
def test_format_1_still_opens(name):
    expected = json.loads((FORMAT_1 / "behaviour.json").read_text())[name]
    assert_allclose(behaviour(rt.load(FORMAT_1 / f"{name}.safetensors")), expected, atol=1e-9)


@pytest.mark.parametrize("name", ["rnn", "dmm"])
def test_format_2_still_opens(name):
    expected = json.loads((FORMAT_1 / "behaviour.json").read_text())[name]
    loaded = rt.load(FORMAT_1.with_name("format_2") / f"{name}.safetensors")
    assert_allclose(behaviour(loaded), expected, atol=1e-9)


def test_format_2_s_loops_still_open():
    """Round x' = t + u, and round an SDE with a step of 1 whose controller draws noise."""
    folder = FORMAT_1.with_name("format_2")
    flow = rt.simulate(rt.load(folder / "continuous_loop.safetensors"), [0, 2])
    assert flow.y[-1, 0] == pytest.approx(1 + np.exp(-2))
    chain = rt.sample(rt.load(folder / "discrete_loop.safetensors"), 2, 100_000, seed=0)
    # x is two shocks of variance 4, and the square of a deviate.
    assert_allclose([chain.y_mean[-1, 0], chain.y_var[-1, 0]], [1, 10], rtol=0.03)


@pytest.mark.parametrize("name", ["model.onnx", "model.pt", "model.npz"])
def test_a_saved_model_opens_whatever_its_name(saved, name):
    assert isinstance(rt.load(saved.rename(saved.with_name(name))), rt.ODERNN)


def test_fortran_order_is_not_scrambled(tmp_path):
    rt.save(rt.MLP([np.asfortranarray([[1.0, 2], [3, 4]])]), tmp_path / "model")
    assert rt.load(tmp_path / "model")([1, 0]).tolist() == [1, 3]


def test_any_flipped_bit_is_refused(saved):
    whole = saved.read_bytes()
    for place in range(0, len(whole), 7):
        saved.write_bytes(whole[:place] + bytes([whole[place] ^ 2]) + whole[place + 1 :])
        with pytest.raises(rt.InputError):
            rt.load(saved)


def test_a_model_always_gives_the_same_bytes(saved, tmp_path):
    rt.save(rt.load(saved), tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == saved.read_bytes()


def test_every_truncation_is_refused(saved):
    whole = saved.read_bytes()
    for length in range(0, len(whole), 37):
        saved.write_bytes(whole[:length])
        with pytest.raises(rt.InputError, match=r"model.safetensors: it is (empty|truncated)"):
            rt.load(saved)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d, t: d.update(format=3), "format 3.*upgrade"),
        (lambda d, t: d.update(kind="Transformer"), "'Transformer'"),
        (lambda d, t: d.pop("arguments"), "unknown part"),
        (lambda d, t: d.pop("format"), "damaged"),
        (lambda d, t: d["arguments"].update(colour=1), "damaged"),
        (lambda d, t: d["units"].update(time=-1), "time must be positive"),
        (lambda d, t: t.update(A=np.nextafter(t["A"], 9)), "damaged.*checksum"),
        (lambda d, t: d["arguments"].update(activation="relu"), "damaged.*checksum"),
        (lambda d, t: d.update(format=1), "damaged.*checksum"),
        (lambda d, t: d.pop("xxh3_64"), "damaged.*checksum"),
        (lambda d, t: t.pop("B"), "'B' is missing"),
        (lambda d, t: t.update(A=t["A"] * np.nan), "A must be finite"),
        (lambda d, t: t.update(B=t["B"][:2]), "B must have shape"),
    ],
)
def test_a_damaged_file_is_refused(saved, change, message):
    rewrite(saved, change)
    with pytest.raises(rt.InputError, match=message):
        rt.load(saved)


def test_other_files_are_refused(saved):
    safetensors.numpy.save_file({"weight": np.eye(2)}, saved)
    for path, message in [
        (saved, "bare tensors"),
        (saved.parent, "not a plain"),
        ("no", "no such"),
    ]:
        with pytest.raises(rt.InputError, match=message):
            rt.load(path)
    with pytest.raises(rt.InputError, match="no folder"):
        rt.save(random_rnn(), saved.parent / "absent" / "model")


def test_a_failed_write_keeps_the_old_file(saved, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(rt.Error, match="No space left"):
        rt.save(random_rnn(seed=1), saved)
    assert saved.read_bytes() == before
    assert os.listdir(saved.parent) == [saved.name]


@pytest.mark.parametrize(
    "step",
    [
        ["gather", [0], [0, 2]],
        ["add", [0, 1]],
        ["add", [0, 99]],
        ["activate", [0], "sin"],
        ["map", [0], "atan2"],
        ["map", [0, 1], "maximum"],
        ["map", [0], "gamma"],
        ["matvec", [0, 0, 0]],
        ["eval", []],
        3,
    ],
)
def test_a_damaged_step_is_refused(saved, step):
    rt.save(MODELS["general_ode"], saved)
    rewrite(saved, lambda d, _: d["arguments"]["field"]["arguments"]["steps"].append(step))
    with pytest.raises(rt.InputError, match=r"step|description is damaged"):
        rt.load(saved)
