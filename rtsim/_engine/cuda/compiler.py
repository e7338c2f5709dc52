"""Compile CUDA text with NVRTC, which needs no GPU, and keep the result on disk."""

import contextlib
import hashlib
import importlib
from pathlib import Path
from typing import Any

from ..._errors import DeviceError

# As on the CPU, multiply-adds are written out, and float32 flushes its subnormals.
_ARITHMETIC = ("--fmad=false", "--ftz=true")
_OPTIONS = ("--std=c++20", "--device-as-default-execution-space", "-w", *_ARITHMETIC)
_DIGEST_BYTES = 32
_INSTALL = (
    "device='cuda' needs rtsim's extra 'cuda': run "
    "'pip install cuda-bindings nvidia-cuda-nvrtc platformdirs'."
)


class _MissingCudaError(DeviceError, ImportError):
    pass


def import_cuda_extra(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise _MissingCudaError(_INSTALL) from error


def _nvrtc() -> Any:
    nvrtc = import_cuda_extra("cuda.bindings.nvrtc")
    try:
        nvrtc.nvrtcVersion()
    except RuntimeError as error:
        raise _MissingCudaError(_INSTALL) from error
    return nvrtc


def nvrtc_version() -> tuple[int, int]:
    _, major, minor = _nvrtc().nvrtcVersion()
    return major, minor


def architectures() -> list[int]:
    return list(_nvrtc().nvrtcGetSupportedArchs()[1])


def cache_folder() -> Path:
    return Path(import_cuda_extra("platformdirs").user_cache_dir("rtsim"), "cuda")


def _compiled(text: str, options: list[str]) -> bytes:
    nvrtc = _nvrtc()
    _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"rtsim.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [*map(str.encode, options)])
        if status:
            nvrtc.nvrtcGetProgramLog(
                program, log := bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            )
            raise DeviceError(f"NVRTC could not compile the model: {log[:-1].decode()[:2000]}")
        nvrtc.nvrtcGetCUBIN(program, binary := bytearray(nvrtc.nvrtcGetCUBINSize(program)[1]))
        return bytes(binary)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def cubin_of(text: str, architecture: int) -> bytes:
    """A cached file begins with its checksum. One that is damaged or unwritable costs only time."""
    options = [*_OPTIONS, f"--gpu-architecture=sm_{architecture}"]
    key = hashlib.sha256(repr((nvrtc_version(), options, text)).encode()).hexdigest()
    file = cache_folder() / f"{key}.cubin"
    with contextlib.suppress(OSError):
        stored = file.read_bytes()
        if hashlib.sha256(stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return stored[_DIGEST_BYTES:]
    binary = _compiled(text, options)
    with contextlib.suppress(OSError):
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        file.write_bytes(hashlib.sha256(binary).digest() + binary)
    return binary
