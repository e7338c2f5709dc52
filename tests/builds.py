"""Builds for sweeps, which worker processes can import."""

import os
import signal
import time
from pathlib import Path

from tests.support import linear_dmm

GRID = {"a": [0.3, 0.6, 1.2], "g": [0.0, 0.5, 0.9, -1]}
QUICK = {"steps": 10, "samples": 50, "seed": 7}


def scalar(a, g):
    """E x^2 grows by a^2 + g^2 a step. A negative g raises."""
    if g < 0:
        raise RuntimeError(f"no such noise: {g}")
    return linear_dmm([[a]], [[g]])


def logged(a, g, log):
    with open(log, "a") as stream:
        stream.write(f"{os.getpid()} {a} {g}\n")
    return scalar(a, g)


def calls(log):
    return [line.split() for line in Path(log).read_text().splitlines()]


def killing(a, g, mark, parent):
    """One point kills its worker: once if there is a `mark` to leave, and else always."""
    if (a, g) == (0.6, 0.9) and os.getpid() != parent and not (mark and Path(mark).exists()):
        if mark:
            Path(mark).touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return scalar(a, g)


def stalling(a, g, log):
    if a > 1 and "STALL" in os.environ:
        time.sleep(100)
    return logged(a, g, log)
