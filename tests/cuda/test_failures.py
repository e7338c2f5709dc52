"""What a GPU refuses, what happens without one, the cache, and Ctrl-C."""

import functools
import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rtsim as rt
from rtsim._engine.cuda import card as cards
from rtsim._engine.cuda import compiler
from tests.cli.conftest import run  # noqa: F401
from tests.support import linear_ode, random_dmm, random_rnn, scalar_dmm

DMM, ROTATION = scalar_dmm(0.5, 1), linear_ode([[0, 1], [-1, 0]], x0=[0, 1])
VERBS = {
    "sample": functools.partial(rt.sample, DMM, 3, 9),
    "simulate": functools.partial(rt.simulate, ROTATION, [0, 1]),
    "escape_probability": functools.partial(rt.escape_probability, DMM, 3, rt.Exceeds(3)),
    "study": functools.partial(rt.study, DMM),
    "study_of_a_flow": functools.partial(rt.study, ROTATION),
    "sweep": functools.partial(rt.sweep, DMM, {"gain": [1, 2]}),
}
for_verbs = pytest.mark.parametrize("verb", VERBS.values(), ids=VERBS)
TEXT = 'extern "C" __global__ void nothing() {}'


@pytest.fixture
def driver(monkeypatch):
    monkeypatch.setattr(cards, "_first_card", cards.Card)
    return pytest.importorskip("cuda.bindings.driver")


@for_verbs
def test_an_unknown_device(verb):
    with pytest.raises(rt.InputError, match="device must be 'cpu' or 'cuda', got 'gpu'"):
        verb(device="gpu")
    with pytest.raises(rt.InputError, match="CUDA_VISIBLE_DEVICES"):
        verb(device="cuda:1")


@for_verbs
def test_without_a_driver_nothing_runs_on_the_cpu(verb, driver, monkeypatch):
    def unloadable(flags):
        raise RuntimeError("Failed to dlopen libcuda.so.1")

    monkeypatch.setattr(driver, "cuInit", unloadable)
    with pytest.raises(rt.DeviceError, match="needs NVIDIA's driver"):
        verb(device="cuda")


@for_verbs
def test_without_the_extra(verb, driver, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    with pytest.raises(rt.Error, match="pip install cuda-bindings nvidia-cuda-nvrtc"):
        verb(device="cuda")


@pytest.mark.parametrize(
    ("status", "message"),
    [
        ("CUDA_ERROR_NO_DEVICE", "needs an NVIDIA GPU"),
        ("CUDA_ERROR_OUT_OF_MEMORY", "too little memory"),
        ("CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", "SYSTEM_DRIVER_MISMATCH"),
        ("CUDA_SUCCESS", "driver is for CUDA 12"),
    ],
)
def test_the_drivers_answers(driver, monkeypatch, status, message):
    monkeypatch.setattr(driver, "cuInit", lambda flags: (getattr(driver.CUresult, status),))
    monkeypatch.setattr(driver, "cuDriverGetVersion", lambda: (0, 12040))
    with pytest.raises(rt.DeviceError, match=message):
        VERBS["sample"](device="cuda")


def test_a_card_that_is_hidden(gpu):
    code = "from tests.cuda.test_failures import VERBS; VERBS['sample'](device='cuda')"
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    ended = subprocess.run([sys.executable, "-c", code], env=hidden, capture_output=True, text=True)
    assert "needs an NVIDIA GPU" in ended.stderr


def test_a_forked_process(gpu, monkeypatch):
    monkeypatch.setattr(gpu, "process", 0)
    with pytest.raises(rt.DeviceError, match="forked"):
        VERBS["sample"](device="cuda")


@pytest.mark.parametrize("method", ["taylor", "radau", "lsoda"])
def test_methods_that_a_gpu_lacks(method):
    with pytest.raises(rt.InputError, match=f"method='{method}' does not run on device='cuda'"):
        VERBS["simulate"](method=method, device="cuda")


def test_a_cluster_and_too_many_weights():
    with pytest.raises(rt.InputError, match="client"):
        VERBS["sample"](client=object(), device="cuda")
    with pytest.raises(rt.InputError, match="2,250,000 weights for device='cuda'"):
        rt.simulate(rt.ODERNN(np.eye(1500)), [0, 1], device="cuda")


def test_the_cache_on_disk(host, monkeypatch, tmp_path):
    monkeypatch.setattr(compiler, "cache_folder", lambda: tmp_path / "cache")
    binary = compiler.cubin_of(TEXT, 90)
    (file,) = (tmp_path / "cache").iterdir()
    with monkeypatch.context() as patch:
        patch.setattr(compiler, "_compiled", None)
        assert compiler.cubin_of(TEXT, 90) == binary
    file.write_bytes(file.read_bytes()[:-9])
    assert compiler.cubin_of(TEXT, 90) == binary != compiler.cubin_of(TEXT, 80)
    monkeypatch.setattr(compiler, "cache_folder", lambda: file / "unwritable")
    assert compiler.cubin_of(TEXT, 90) == binary


def test_the_text_compiles_for_the_oldest_and_the_newest_card(host, monkeypatch):
    monkeypatch.setattr(host, "texts", [])
    rt.sample(random_dmm(7), 1, 2, dtype="float32", device="cuda")
    for architecture in np.take(compiler.architectures(), [0, -1]):
        assert compiler.cubin_of(host.texts[0], architecture).startswith(b"\x7fELF")


def test_the_command_line(card, run, tmp_path):  # noqa: F811
    rt.save(DMM, dmm := tmp_path / "dmm.safetensors")
    rt.save(ROTATION, ode := tmp_path / "ode.safetensors")
    lines = {
        f"sample {dmm} --steps 3 --samples 50 --seed 0": "var",
        f"simulate {ode} --until 1": "x",
        f"study {dmm} --steps 3 --samples 50 --seed 0": "output_range",
    }
    for line, key in lines.items():
        found, wanted = (run(f"{line} --json --device {name}")[key] for name in ("cuda", "cpu"))
        assert_allclose(found, wanted, atol=1e-7)


def test_the_command_line_without_a_card(driver, monkeypatch, run, tmp_path):  # noqa: F811
    monkeypatch.setattr(driver, "cuInit", lambda flags: (driver.CUresult.CUDA_ERROR_NO_DEVICE,))
    rt.save(DMM, tmp_path / "dmm.safetensors")
    (study := tmp_path / "study.toml").write_text('[models]\nfiles = "dmm.safetensors"\n')
    for line in (f"sample {tmp_path}/dmm.safetensors", f"sweep {study}"):
        assert run(f"{line} --device cuda", status=1).err.count("needs an NVIDIA GPU") == 1


def test_threads_share_the_card(card):
    def variance(seed):
        return json.dumps(rt.sample(DMM, 9, 2000, seed=seed, device="cuda").to_dict())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(variance, range(12))) == list(map(variance, range(12)))


ENDLESS = {
    "many_samples": lambda size: rt.sample(DMM, 1000, 2 + size, device="cuda"),
    "many_steps": lambda size: rt.sample(random_dmm(40), 1 + size // 10**5, 2, device="cuda"),
    "one_member": lambda size: rt.simulate(ROTATION, [0, size], max_steps=10**15, device="cuda"),
    "many_members": lambda size: rt.simulate(
        random_rnn(40), [0, size], [1, 1], np.ones((2 + size // 10**5, 40)), device="cuda"
    ),
    "splitting": lambda size: rt.escape_probability(
        DMM, 1 + size // 10**6, rt.Exceeds(9), runs=64, device="cuda"
    ),
}


@pytest.mark.parametrize("job", ENDLESS.values(), ids=ENDLESS)
def test_ctrl_c_ends_a_job_and_the_next_one_runs(gpu, job):
    job(1)
    threading.Timer(0.7, os.kill, [os.getpid(), signal.SIGINT]).start()
    began = time.perf_counter()
    with pytest.raises(KeyboardInterrupt):
        job(10**10 * 3)
    assert time.perf_counter() - began < 1.7
    assert rt.simulate(ROTATION, [0, 1], device="cuda").x[-1, 0] == pytest.approx(np.sin(1))
