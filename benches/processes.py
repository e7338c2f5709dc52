"""Measurements that need a fresh process."""

import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

_PRELUDE = """
from dataclasses import replace
from benches.equations import first_members
from benches.timing import seconds
from benches.workloads import integrations, samplings
"""


def start(
    code: str, cores: Iterable[int] | None = None, prelude: str = _PRELUDE
) -> subprocess.Popen[str]:
    pin = "" if cores is None else f"import os; os.sched_setaffinity(0, {list(cores)})\n"
    command, root = [sys.executable, "-c", pin + prelude + code], Path(__file__).parents[1]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=root)


def printed(process: subprocess.Popen[str]) -> float:
    return float(process.communicate()[0])


def peak_megabytes(code: str) -> float:
    """Of the whole process, Python and NumPy included. It needs Linux."""
    # The peak in getrusage would be inherited from this process.
    report = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    return printed(start(code + report)) * 1024 / 1e6
