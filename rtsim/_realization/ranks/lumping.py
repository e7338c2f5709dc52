"""The smallest row space that holds the output's gradients and is closed under every Jacobian."""

import numpy as np

from ..._algebras.modular import identity, residues
from .budget import Budget
from .flow import Flow
from .model_on_alphabet import ModelOnAlphabet
from .rational import Echelon
from .spans import Span


def lumped_space(
    exact_model: ModelOnAlphabet,
    rng: np.random.Generator,
    budget: Budget,
    within: Echelon | None = None,
) -> Span:
    """For a system without activations.

    `within` holds the directions of a space through the start. The system is then restricted to
    it, with the pivots for coordinates, and the result is rational.
    """
    field, system, n = exact_model.tower.field, exact_model.system, exact_model.dim
    budget.check(size=8 * n * n)
    rows, pivots = identity(n), np.arange(n)
    if within is not None:
        entries = [
            int(q.p) * pow(int(q.q), -1, field.prime) % field.prime for q in within.rows.flat
        ]
        rows, pivots = residues(entries).reshape(-1, n), within.pivots
    span, before = Span(field, len(rows)), -1
    while before < span.rank < span.size:
        before, start = span.rank, exact_model.start(exact_model.tower.redrawn(rng))[:1]
        point = field.add(start, field.matmul(field.random(rng, 1, len(rows)), rows))
        flow = Flow(system, exact_model.tower, point, rows.T, 1, rng, budget)
        flow.advance()
        span.add(flow.tangent(system.output))
        jacobians = np.hstack([flow.tangent(node)[pivots] for node in system.fields])
        closed = np.empty(0, np.int64)
        while len(fresh := span.basis[~np.isin(span.pivots, closed)]):
            budget.check()
            closed = span.pivots
            span.add(field.matmul(fresh, jacobians).reshape(-1, span.size))
    return span
