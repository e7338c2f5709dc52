"""A stand-in for the card, which runs the same CUDA text, built for the host."""

import contextlib
import ctypes
import os
import re
import subprocess
import threading
import uuid
from pathlib import Path

import numpy as np

from rtsim._engine.cuda.compiler import cubin_of

_GUARD = 64
_FLAGS = [
    "-std=c++20",
    "-O1",
    "-shared",
    "-fPIC",
    "-w",
    "-ffp-contract=off",
    "-fno-strict-aliasing",
]


class HostCard:
    """Fresh memory holds NaNs, and a write beside it fails the test."""

    name = "host"

    def __init__(self, folder):
        self.folder, self.texts, self.memory = folder, [], {}
        self.most_bytes, self._running = 0, threading.Lock()

    def in_use(self):
        return contextlib.nullcontext()

    def load(self, text):
        """NVRTC must take the text too."""
        library = self.folder / f"{uuid.uuid4()}.so"
        self.texts.append(text)
        exports = "".join(f"EXPORT({name})\n" for name in re.findall(r"KERNEL (\w+)\(", text))
        library.with_suffix(".cpp").write_text(text + exports)
        header = Path(__file__).with_name("host.h")
        command = [os.environ.get("CXX", "c++"), *_FLAGS, "-include", header, "-o", library]
        with subprocess.Popen([*command, library.with_suffix(".cpp")]) as compiler:
            assert cubin_of(text, 90).startswith(b"\x7fELF")
        assert compiler.returncode == 0
        return ctypes.CDLL(str(library))

    def kernel(self, module, name):
        return module[f"launch_{name}"]

    def resident_warps(self, kernel):
        return 19

    def free_bytes(self):
        return 2**32

    def new_stream(self):
        return None

    def pinned(self, size):
        return np.empty(size, np.uint8)

    def allocate(self, size, stream):
        block = np.full(size + 2 * _GUARD, 255, np.uint8)
        self.memory[block.ctypes.data + _GUARD] = block
        self.most_bytes = max(self.most_bytes, sum(map(len, list(self.memory.values()))))
        return block.ctypes.data + _GUARD

    def free(self, address, stream):
        block = self.memory.pop(address)
        assert block[:_GUARD].min() == block[-_GUARD:].min() == 255
        block[:] = 255

    def clear(self, address, size, stream):
        ctypes.memset(address, 0, size)

    def copy(self, to, source, size, stream):
        ctypes.memmove(to, source, size)

    def launch(self, kernel, warps, arguments, stream):
        pointers = (ctypes.c_char_p * len(arguments))(*arguments)
        sizes = (ctypes.c_long * len(arguments))(*map(len, arguments))
        with self._running:
            fault = kernel(warps, pointers, sizes)
        assert not fault, ["an argument has a wrong size", "the lanes parted"][fault - 1]

    def is_done(self, stream):
        return True

    def finish(self, stream):
        pass
