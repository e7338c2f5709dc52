"""Check a peer's answer, and set its time against rtsim's."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .workloads import Run


def agreement_with(ours: Run, samples: int) -> Callable[[Any], bool]:
    """Whether a peer's means and variances are rtsim's, within their sampling error."""
    mean, var = (moment[1:] for moment in ours())
    spread = 6 * np.sqrt(2 / samples)

    def agrees(found: Any) -> bool:
        near = (np.abs(found[0] - mean) < spread * np.sqrt(var)).all()
        return bool(near and (np.abs(found[1] / var - 1) < 2 * spread).all())

    return agrees


def warmed(run: Run, check: Callable[[Any], bool], name: str) -> Run:
    if not check(run()):
        raise SystemExit(f"{name} gives another answer.")
    return run


def figure(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1}f}"


def ratio_row(name: str, times: dict[str, float], unit: float, share: str) -> str:
    ours = times.pop("rtsim")
    fastest = min(times, key=times.__getitem__)
    libraries: dict[str, float] = {}
    for peer in sorted(times, key=times.__getitem__):
        libraries.setdefault(peer.split()[0], times[peer])
    others = ", ".join(f"{peer} {figure(t / ours)}×" for peer, t in list(libraries.items())[1:])
    ratio = times[fastest] / ours
    return (
        f"| {name} | {figure(ours / unit)} | {fastest}, {figure(times[fastest] / unit)} "
        f"| **{ratio:.2f}×** | {share} | {others} |"
    )
