"""Run a function in another process, since FLINT's Gröbner bases cannot be interrupted."""

import math
import os
import pickle
import resource
import subprocess
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from .ranks.budget import Overrun

T = TypeVar("T")


def call_within(seconds: float, function: Callable[..., T], *arguments: Any) -> T:
    """Raises Overrun if the time is up, or if the function does."""
    # The child finds the package where this process did, and not in the working folder.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    package = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    environment["PYTHONPATH"] += os.pathsep + package
    command, job = (
        [sys.executable, "-P", "-m", __name__],
        pickle.dumps((seconds, function, arguments)),
    )
    try:
        done = subprocess.run(
            command, input=job, env=environment, timeout=seconds, capture_output=True, check=True
        )
    except subprocess.TimeoutExpired:
        raise Overrun(
            f"its Gröbner bases need more than their time budget of {seconds:g} s"
        ) from None
    except (subprocess.CalledProcessError, OSError) as error:
        said = getattr(error, "stderr", b"").decode(errors="replace").strip().splitlines()
        raise Overrun(
            f"the process for its Gröbner bases failed: {said[-1] if said else error}"
        ) from None
    answer: T = pickle.loads(done.stdout)
    if isinstance(answer, Overrun):
        raise answer
    return answer


def _serve() -> None:
    seconds, function, arguments = pickle.load(sys.stdin.buffer)
    # It then ends by itself, should its parent be killed.
    limit, hard = math.ceil(min(seconds, 1e9)) + 10, resource.getrlimit(resource.RLIMIT_CPU)[1]
    resource.setrlimit(resource.RLIMIT_CPU, (limit if hard < 0 else min(limit, hard), hard))
    try:
        answer = function(*arguments)
    except Overrun as overrun:
        answer = overrun
    pickle.dump(answer, sys.stdout.buffer)


if __name__ == "__main__":
    _serve()
