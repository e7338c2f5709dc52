"""The GPU, through CUDA's driver."""

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._errors import DeviceError
from .compiler import architectures, cubin_of, import_cuda_extra, nvrtc_version
from .source import WARP

# Memory that the card's pool holds on to between calls.
_KEPT_BYTES = 2**30
_ON_THE_CPU = "or leave device at 'cpu'"
_opening = threading.Lock()


class Card:
    """The first GPU that CUDA shows. Addresses are integers, and work goes to a stream in order."""

    def __init__(self) -> None:
        self._driver = driver = import_cuda_extra("cuda.bindings.driver")
        self.process = os.getpid()
        self._start_driver()
        self._device = self._call("cuDeviceGet", 0)
        self.name: str = self._call("cuDeviceGetName", 256, self._device).split(b"\0")[0].decode()
        self._processors = self._attribute("MULTIPROCESSOR_COUNT")
        major, minor = (self._attribute(f"COMPUTE_CAPABILITY_{p}") for p in ("MAJOR", "MINOR"))
        self._architecture = 10 * major + minor
        if self._architecture not in (known := architectures()):
            raise DeviceError(
                f"The {self.name} has compute capability {major}.{minor}, and this NVRTC compiles "
                f"for {known[0] / 10} to {known[-1] / 10}; use another card, {_ON_THE_CPU}."
            )
        # Torch and JAX use the same context.
        self._context = self._call("cuDevicePrimaryCtxRetain", self._device)
        properties = driver.CUmemPoolProps()
        properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = int(self._device)
        with self.in_use():
            self._pool = self._call("cuMemPoolCreate", properties)
            threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
            self._call(
                "cuMemPoolSetAttribute", self._pool, threshold, driver.cuuint64_t(_KEPT_BYTES)
            )

    def _start_driver(self) -> None:
        try:
            (status,) = self._driver.cuInit(0)
        except RuntimeError as error:
            raise DeviceError(
                "device='cuda' needs NVIDIA's driver, and none was found; install it, "
                f"{_ON_THE_CPU}."
            ) from error
        if status == self._driver.CUresult.CUDA_ERROR_NO_DEVICE:
            raise DeviceError(
                "device='cuda' needs an NVIDIA GPU, and the driver shows none; check nvidia-smi "
                f"and CUDA_VISIBLE_DEVICES, {_ON_THE_CPU}."
            )
        self._check("cuInit", status)
        if (major := self._call("cuDriverGetVersion") // 1000) < (needed := nvrtc_version()[0]):
            raise DeviceError(
                f"NVIDIA's driver is for CUDA {major}, and NVRTC for CUDA {needed}; update the "
                f"driver, {_ON_THE_CPU}."
            )

    def _check(self, name: str, status: Any) -> None:
        if status == self._driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise DeviceError(f"The GPU has too little memory free; free some, {_ON_THE_CPU}.")
        if status:
            raise DeviceError(f"The GPU's driver answered {name} with {status.name}.")

    def _call(self, name: str, *arguments: Any) -> Any:
        status, *results = getattr(self._driver, name)(*arguments)
        self._check(name, status)
        return results[0] if results else None

    def _attribute(self, name: str) -> int:
        which = getattr(self._driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self._call("cuDeviceGetAttribute", which, self._device))

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Every other method needs this, on its own thread."""
        self._call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            self._driver.cuCtxPopCurrent()

    def load(self, text: str) -> Any:
        return self._call("cuModuleLoadData", cubin_of(text, self._architecture))

    def kernel(self, module: Any, name: str) -> Any:
        return self._call("cuModuleGetFunction", module, name.encode())

    def resident_warps(self, kernel: Any) -> int:
        each = self._call("cuOccupancyMaxActiveBlocksPerMultiprocessor", kernel, WARP, 0)
        return int(each * self._processors)

    def free_bytes(self) -> int:
        return int(self._call("cuMemGetInfo"))

    def new_stream(self) -> Any:
        return self._call("cuStreamCreate", self._driver.CUstream_flags.CU_STREAM_NON_BLOCKING)

    def pinned(self, size: int) -> NDArray[np.uint8]:
        """Host memory that the card reaches at full speed. It lasts as long as the process."""
        address = int(self._call("cuMemHostAlloc", size, 0))
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))

    def allocate(self, size: int, stream: Any) -> int:
        return int(self._call("cuMemAllocFromPoolAsync", size, self._pool, stream))

    def free(self, address: int, stream: Any) -> None:
        self._call("cuMemFreeAsync", address, stream)

    def clear(self, address: int, size: int, stream: Any) -> None:
        self._call("cuMemsetD8Async", address, 0, size, stream)

    def copy(self, to: int, source: int, size: int, stream: Any) -> None:
        self._call("cuMemcpyAsync", to, source, size, stream)

    def launch(self, kernel: Any, warps: int, arguments: Sequence[bytes], stream: Any) -> None:
        pointers = (ctypes.c_char_p * len(arguments))(*arguments)
        shape = (warps, 1, 1, WARP, 1, 1)
        self._call("cuLaunchKernel", kernel, *shape, 0, stream, ctypes.addressof(pointers), 0)

    def is_done(self, stream: Any) -> bool:
        (status,) = self._driver.cuStreamQuery(stream)
        if status == self._driver.CUresult.CUDA_ERROR_NOT_READY:
            return False
        self._check("a kernel", status)
        return True

    def finish(self, stream: Any) -> None:
        self._call("cuStreamSynchronize", stream)


_first_card = functools.cache(Card)


def open_card() -> Card:
    with _opening:
        card = _first_card()
    if card.process != os.getpid():
        raise DeviceError(
            "CUDA cannot run in a process that was forked after it began; start processes by "
            "multiprocessing's 'spawn' method."
        )
    return card
