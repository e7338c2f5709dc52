"""Check that a polynomial system is a network's embedding."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._algebras import polynomial as expansion
from .._algebras.polynomial import Polynomials
from .._engine.tape import evaluate
from .._errors import InputError, quietly
from .._graph.graph import fill_in
from .._models.base import Continuous
from .._models.embedding import Embedding
from .._models.network import NETWORKS, Network
from .._models.polynomial import PolynomialSystem
from .._models.signal import Signal
from .._models.units import Units
from .._results import Result
from .._simulate.simulate import simulate
from .._simulate.solution import Solution
from .._validation import Floats, as_seed, describe

_EPSILON = float(np.finfo(float).eps)
_POINTS = 2
# Of an active letter and another's copies; the cost of a full check grows with their number.
_MOST_PAIRS = 64
_MOST_TERMS_EXPANDED = 2_000_000
_SPANS = (1, 1e-2, 1e-4)
_TRAJECTORY_TOLERANCE = 1e-6
_MEMBERS, _SEGMENTS, _MOST_STEPS = 4, 8, 20_000


@dataclass(frozen=True, repr=False, eq=False)
class Check(Result):
    """One comparison: its `name`, whether it is `ok`, its `error`, and the `tolerance` on that."""

    name: str
    ok: bool
    error: float
    tolerance: float
    method: str

    def __repr__(self) -> str:
        outcome = "ok" if self.ok else "FAILED"
        return f"{self.name:<13} {outcome:<7} error {self.error:<8.2g} {self.method}"


@dataclass(frozen=True, repr=False, eq=False)
class Verification(Result):
    """Whether all `checks` are `ok`, their `max_error`, and the names of any `skipped`."""

    ok: bool
    max_error: float
    checks: tuple[Check, ...]
    skipped: tuple[str, ...]
    seed: int

    @staticmethod
    def of(checks: list[Check], skipped: tuple[str, ...], seed: int) -> "Verification":
        ok, max_error = all(c.ok for c in checks), max(c.error for c in checks)
        return Verification(ok, max_error, tuple(checks), skipped, seed)

    def __repr__(self) -> str:
        lines = [f"Verification: {'ok' if self.ok else 'FAILED'}, seed {self.seed}"]
        lines += [f"  {check!r}" for check in self.checks]
        lines += [f"  {name:<13} skipped, since it is too large" for name in self.skipped]
        return "\n".join(lines)


def _check(name: str, errors: Any, tolerance: float, method: str) -> Check:
    error = float(np.max(np.nan_to_num(errors, nan=np.inf, posinf=np.inf), initial=0))
    return Check(name, error <= tolerance, error, tolerance, method)


def _relative_to_terms(polynomials: Polynomials, point: Floats, exact: Floats) -> Floats:
    """Each polynomial's error at `point`, as a share of the sum of its terms' sizes."""
    monomials = np.append(point, 1).astype(np.longdouble)[polynomials.factors].prod(axis=1)
    coefficients = polynomials.coefficients.astype(np.longdouble)
    error = np.abs(coefficients @ monomials - exact)
    size = abs(coefficients) @ np.abs(monomials) + np.abs(exact)
    return np.asarray(error / np.where(size > 0, size, 1), dtype=float)


def _letters_in_full(system: PolynomialSystem, rng: np.random.Generator) -> list[int]:
    """An embedding's letters act only through the network's velocity, which is checked for all."""
    count = len(system.alphabet)
    most = max(2, _MOST_PAIRS // count) if isinstance(system, Embedding) else count
    return list(range(count)) if count <= most else rng.choice(count, most, False).tolist()


def _expansions(system: PolynomialSystem, letters: list[int]) -> list[Polynomials]:
    """The fields of these letters, and then the output."""
    if isinstance(system, Embedding) and len(letters) < len(system.alphabet):
        fields = [expansion.expand(system._field, letter) for letter in letters]
        return [
            part.collected() for part in (*fields, expansion.expand(system._lifting.readout, 0))
        ]
    return list(map(system._polynomials, [*letters, None]))


def _velocities(system: Embedding, letters: list[int], v: Any, exact: Any) -> Iterator[Any]:
    """The network's, under these letters. What no letter reaches is computed once."""
    from .._algebras.rational import rationals

    graph = system._lifting.velocity
    driven = graph.depending_on(graph.input)
    shared = fill_in({graph.state: v}, [node for node in graph.nodes if node not in driven], exact)
    varying = [node for node in graph.nodes if node in driven]
    for letter in letters:
        index = {graph.input: rationals(np.array([float(letter)]))}
        yield fill_in(shared | index, varying, exact)[graph.result]


def _algebraic_checks(
    system: PolynomialSystem,
    reference: Embedding,
    letters: list[int],
    expand: bool,
    rng: np.random.Generator,
) -> Iterator[Check]:
    from .._algebras.rational import Exact, floats, rationals
    from .identity import Derivative

    exact = Exact()
    gaps, tensors, outputs = [], [], []
    expanded = _expansions(system, letters) if expand else []
    others = sorted(set(range(len(system.alphabet))) - set(letters))
    for _ in range(_POINTS):
        # No coordinate is small, so that no term is.
        point = rng.uniform(0.5, 1.5, system.dim) * rng.choice([-1, 1], system.dim)
        derivative = Derivative(reference, v := rationals(point), exact)
        y = reference._lifting.readout.interpret(exact, state=v)
        for place, letter in enumerate(letters):
            wanted = derivative.of_lift(letter)
            if isinstance(system, Embedding):
                index = rationals(np.array([float(letter)]))
                gaps.append(system._field.interpret(exact, state=v, input=index) - wanted)
            if expand:
                tensors.append(_relative_to_terms(expanded[place], point, floats(wanted)).max())
        if isinstance(system, Embedding):
            velocities = zip(others, _velocities(system, others, v, exact), strict=True)
            gaps += [found - derivative.of_network(letter) for letter, found in velocities]
            gaps.append(system._lifting.readout.interpret(exact, state=v) - y)
        if expand:
            outputs.append(_relative_to_terms(expanded[-1], point, floats(y)).max())

    if gaps:
        errors = np.abs(floats(np.concatenate(gaps)))
        yield _check("identity", errors, 0, "DF f = P(F) at random points, in exact arithmetic")
    if tensors:
        # A coefficient is a sum of at most n products of at most `degree` weights.
        bound = 8 * _EPSILON * (reference.network.dim + reference._inputs + reference.degree)
        some = f", for {len(letters)} of the letters" * (len(letters) < len(system.alphabet))
        method = f"expanded coefficients against the exact field{some}"
        yield _check("tensors", tensors, bound, method)
        yield _check("output", outputs, bound, "output matrix against the network's")


def switching_run(
    model: Continuous, letters: Floats, starts: Floats, rng: np.random.Generator, span: float = 1
) -> tuple[Callable[..., Solution], Solution]:
    """``run(other, starts)``, which simulates under random words, and the model's own paths.

    They last up to `span` in model time. A polynomial system runs on its own field.
    """
    word = rng.permuted(np.resize(rng.permutation(len(letters)), (_MEMBERS, _SEGMENTS)), axis=1)
    accuracy: dict[str, Any] = {"rtol": 1e-12, "atol": 1e-14, "max_steps": _MOST_STEPS}

    def run(other: Continuous, x0: Floats | None) -> Solution:
        signal = Signal(times[:-1:2], letters[word])
        return simulate(other, times, signal, x0, relift=False, **accuracy)

    # A model may blow up or be stiff; another is judged where this one can be followed.
    for horizon in span * (model._units.time or 1) * 10.0 ** -np.arange(12):
        times = np.linspace(0, horizon, 2 * _SEGMENTS + 1)
        if (expected := run(model, starts)).ok:
            break
    return run, expected


def relative_gap(found: Floats, expected: Floats) -> float:
    return float(np.max(abs(found - expected) / np.maximum(1, abs(expected))))


def path_check(name: str, gap: float, method: str) -> Check:
    return _check(name, gap, _TRAJECTORY_TOLERANCE, method)


def _trajectory_check(
    system: PolynomialSystem, reference: Embedding, rng: np.random.Generator
) -> Check:
    network = reference.network
    starts = network.x0 + 0.1 * rng.standard_normal((_MEMBERS, network.dim))
    starts[0] = network.x0
    # An embedding that saturates soon drifts, so it is judged on shorter runs.
    for span in _SPANS if isinstance(system, Embedding) else _SPANS[:1]:
        run, expected = switching_run(network, reference.alphabet, starts, rng, span)
        lifted = run(system, reference.lift(starts))
        pairs = [(lifted.x[..., -network.dim :], expected.x), (lifted.y, expected.y)]
        if span < 1:  # A wrong equation would not yet have reached the network's state.
            pairs.append((lifted.x, evaluate(reference._lift, expected.x)))
        if (
            found := float(np.max([relative_gap(*pair) for pair in pairs]))
        ) <= _TRAJECTORY_TOLERANCE:
            break
    method = f"network against embedding under switching inputs, to t = {expected.t[-1]:g}"
    return path_check("trajectories", found, method)


def _in_own_units(system: PolynomialSystem, network: Network) -> tuple[PolynomialSystem, Embedding]:
    """The system, and the embedding that it should be, both rid of the user's units."""
    letters = network._units.own_input(Embedding(network, system.alphabet).alphabet)
    reference = Embedding(network._in_units(Units()), letters)
    if isinstance(system, Embedding):
        its_letters = system._units.own_input(system.alphabet)
        return Embedding(system.network._in_units(Units()), its_letters), reference
    return system._in_units(Units()).replace(alphabet=letters), reference


def verify(
    system: PolynomialSystem, network: Network | None = None, *, seed: int | None = None
) -> Verification:
    """Check a polynomial system against the network that it should embed.

    With F the lift, f the network's field and P the polynomial one, the checks are:

    - identity: ``DF·f = P∘F`` on an embedding's factored form, exactly, at random points;
    - tensors and output: the expanded coefficients against it, within a rounding bound;
    - start: `x0` against the lift of the network's;
    - trajectories: both systems under switching inputs, within 1e-6.

    Parameters
    ----------
    system : PolynomialSystem
        What `embed` returned, or any system with the same order of states.
    network : ODERNN, ODELSTM, GRUODE, LEM or NeuralODE, optional
        An embedding's own by default.
    seed : int, optional
    """
    if not isinstance(system, PolynomialSystem):
        raise InputError(f"system must be a PolynomialSystem, got {describe(system)}.")
    if network is None and isinstance(system, Embedding):
        network = system.network
    if not isinstance(network, Network):
        raise InputError(f"network must be {NETWORKS}, got {describe(network)}.")
    seed = as_seed(seed)
    rng = np.random.default_rng(seed)
    system, reference = _in_own_units(system, network)
    if (system.dim, system._outputs) != (reference.dim, reference._outputs):
        raise InputError(f"system is {system!r}, but the network's embedding is {reference!r}.")

    letters = _letters_in_full(system, rng)
    share = len(letters) / len(system.alphabet)
    expand = not isinstance(system, Embedding) or share * system._size[0] <= _MOST_TERMS_EXPANDED
    checks = list(_algebraic_checks(system, reference, letters, expand, rng))
    gap = relative_gap(system.x0, reference.x0)
    checks.append(_check("start", gap, 1e-12, "x0 against the lift of the network's"))
    with quietly(), np.errstate(all="ignore"):
        checks.append(_trajectory_check(system, reference, rng))
    return Verification.of(checks, () if expand else ("tensors",), seed)
