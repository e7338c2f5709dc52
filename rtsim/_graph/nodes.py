"""The operations. Each node is a vector, computed from its `sources`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, ClassVar, Literal

import numpy as np
import scipy

from .._validation import Floats, Integers
from .activations import ActivationLike
from .functions import Function, function_of

Role = Literal["state", "input", "time", "noise", "parameter", "direction"]
_RING = ("add", "subtract", "multiply")


@dataclass(frozen=True, eq=False)
class Node:
    """Arithmetic on nodes gives nodes. A number or an array beside one becomes a constant."""

    size: int
    sources: tuple["Node", ...] = field(repr=False)
    # The method by which an algebra evaluates it.
    rule: ClassVar[str]
    # NumPy then leaves arithmetic with its arrays to the methods below.
    __array_ufunc__ = None

    @property
    def name(self) -> str:
        return self.rule

    @cached_property
    def decomposed(self) -> "Node | None":
        """The same by simpler nodes on the same sources, for whatever has no rule for this one."""
        return None

    def like(self, value: Any) -> "Node":
        return value if isinstance(value, Node) else constant(np.full(self.size, value, float))

    def map(self, function: ActivationLike, *others: Any) -> "Node":
        return Map(self.size, (self, *map(self.like, others)), function_of(function))

    def __getitem__(self, index: Any) -> "Node":
        return gather([self], np.arange(self.size)[index].ravel())

    def __add__(self, other: Any) -> "Node":
        return self.map("add", other)

    def __sub__(self, other: Any) -> "Node":
        return self.map("subtract", other)

    def __rsub__(self, other: Any) -> "Node":
        return self.like(other) - self

    def __mul__(self, other: Any) -> "Node":
        """A known factor comes first, which is where patterns look for it."""
        return self.map("multiply", other) if isinstance(other, Node) else self.like(other) * self

    def __truediv__(self, other: Any) -> "Node":
        return self.map("divide", other)

    def __neg__(self) -> "Node":
        return self * -1

    __radd__, __rmul__, __iter__ = __add__, __mul__, None


@dataclass(frozen=True, eq=False)
class Argument(Node):
    """A parameter has its own `key`; any other argument goes by its role."""

    role: Role
    key: str
    rule = "argument"


@dataclass(frozen=True, eq=False)
class Constant(Node):
    values: Floats
    rule = "constant"


@dataclass(frozen=True, eq=False)
class Map(Node):
    """A function of the table, entry by entry."""

    function: Function

    @cached_property
    def name(self) -> str:
        return self.function.name

    @cached_property
    def rule(self) -> str:  # type: ignore[override]
        return self.name if self.name in _RING else "function"


@dataclass(frozen=True, eq=False)
class Affine(Node):
    """``weight @ x + bias``, for known numbers. The weight may be a sparse matrix."""

    weight: Any
    bias: Floats
    rule = "affine"


@dataclass(frozen=True, eq=False)
class MatVec(Node):
    """``W @ x + bias``, from the sources ``(W, x, bias)``, with W row by row.

    It becomes an `Affine` once the parameters that W and the bias read have values.
    """

    rule = "matvec"

    @cached_property
    def decomposed(self) -> Node:
        W, x, bias = self.sources
        return row_sums(W * x[np.tile(np.arange(x.size), self.size)], self.size) + bias


@dataclass(frozen=True, eq=False)
class Gather(Node):
    """``concat(sources)[indices]``."""

    indices: Integers
    rule = "gather"


@dataclass(frozen=True, eq=False)
class Select(Node):
    """``options[letter]``, from the sources ``(letter, *options)``."""

    rule = "select"

    @cached_property
    def decomposed(self) -> Node:
        letter, found, *options = self.sources
        for index, option in enumerate(options, 1):
            found = spread(letter.map("equal", index), self.size).map("where", option, found)
        return found


@dataclass(frozen=True, eq=False)
class PolynomialSlope(Node):
    """``P(value)``, times the second source if there is one: the rate of a σ with σ' = P(σ)."""

    P: tuple[float, ...]
    rule = "polynomial_slope"

    @cached_property
    def decomposed(self) -> Node:
        value, *rate = self.sources
        total = value.like(self.P[-1])
        for coefficient in reversed(self.P[:-1]):
            total = total * value + coefficient if coefficient else total * value
        return total * rate[0] if rate else total


@dataclass(frozen=True, eq=False)
class Polynomial(Node):
    """``coefficients[letter] @ monomials(x)``, from the sources ``(letter, x)``.

    Each row of `factors` lists a monomial's variables in order, padded with ``x.size``.
    """

    coefficients: tuple["scipy.sparse.csr_array[np.float64]", ...]
    factors: Integers
    rule = "polynomial"

    @cached_property
    def decomposed(self) -> Node:
        (letter, x), zeros = self.sources, np.zeros(self.size)
        used = np.unique(np.concatenate([matrix.indices for matrix in self.coefficients]))
        columns = [column for column in self.factors[used].T if (column < x.size).any()]
        factors = [gather([x, constant(np.ones(1))], column) for column in columns]
        monomials = reduce(Node.__mul__, factors or [constant(np.ones(len(used)))])
        options = [
            affine(monomials, scipy.sparse.csr_array(matrix[:, used]), zeros)
            if matrix.nnz
            else constant(zeros)
            for matrix in self.coefficients
        ]
        return select(letter, options)


@dataclass(frozen=True, eq=False)
class Softmax(Node):
    rule = "softmax"

    @cached_property
    def decomposed(self) -> Node:
        """Analytic, but it overflows once an entry is 709 above the first."""
        (x,) = self.sources
        relative = (x[1:] - spread(x[0], x.size - 1)).map("exp")
        return _shares(concatenate(constant(np.ones(1)), relative))

    @property
    def without_overflow(self) -> Node:
        (x,) = self.sources
        return _shares((x - spread(fold("maximum", x), x.size)).map("exp"))


@dataclass(frozen=True, eq=False)
class Detached(Node):
    """Its source's value, through which no derivative passes."""

    rule = "detached"

    @cached_property
    def decomposed(self) -> Node:
        return self.sources[0]


def _shares(x: Node) -> Node:
    return x / spread(row_sums(x), x.size)


def argument(size: int, role: Role = "state", key: str | None = None) -> Argument:
    return Argument(size, (), role, key or role)


def constant(values: Floats) -> Constant:
    return Constant(len(values), (), values)


def affine(x: Node, weight: Any, bias: Floats | None = None) -> Node:
    bias = np.zeros(weight.shape[0]) if bias is None else bias
    return Affine(len(bias), (x,), weight, bias) if x.size else constant(bias)


def matvec(W: Node, x: Node, bias: Node | None = None) -> Node:
    size = W.size // x.size
    bias = bias or constant(np.zeros(size))
    if isinstance(W, Constant) and isinstance(bias, Constant):
        return affine(x, W.values.reshape(size, -1), bias.values)
    return MatVec(size, (W, x, bias))


def gather(sources: Sequence[Node], indices: Integers) -> Node:
    return Gather(len(indices), tuple(sources), indices)


def concatenate(*sources: Node) -> Node:
    return gather(sources, np.arange(sum(source.size for source in sources)))


def split(sources: Sequence[Node], count: int) -> list[Node]:
    """Equal parts of the sources' concatenation."""
    places = np.arange(sum(source.size for source in sources))
    return [gather(sources, part) for part in places.reshape(count, -1)]


def halves(node: Node) -> Sequence[Node]:
    """The two nodes of which this is the concatenation, or else new ones."""
    is_pair = isinstance(node, Gather) and [2 * s.size for s in node.sources] == [node.size] * 2
    if is_pair and isinstance(node, Gather) and (node.indices == np.arange(node.size)).all():
        return node.sources
    return split([node], 2)


def spread(number: Node, size: int) -> Node:
    return gather([number], np.zeros(size, np.int64))


def fold(function: str, x: Node, rows: int = 1) -> Node:
    """Combine the entries of each row of x in pairs, until one is left."""
    while (width := x.size // rows) > 1:
        places, half = np.arange(x.size).reshape(rows, width), width // 2
        paired = x[places[:, :half]].map(function, x[places[:, half : 2 * half]])
        order = np.column_stack([x.size + np.arange(paired.size).reshape(rows, -1), places[:, -1]])
        x = gather([x, paired], order.ravel()) if width % 2 else paired
    return x


def row_sums(x: Node, rows: int = 1) -> Node:
    return affine(x, np.ones((1, x.size))) if rows == 1 else fold("add", x, rows)


def dot(a: Node, b: Node) -> Node:
    return row_sums(a * b)


def scatter_add(x: Node, indices: Integers, size: int) -> Node:
    """The transpose of a gather: entry i sums the entries of x whose index is i."""
    order, counts = np.argsort(indices, kind="stable"), np.bincount(indices, minlength=size)
    places = np.full((size, max(counts.max(), 1)), x.size)
    places[np.arange(places.shape[1]) < counts[:, None]] = order
    return fold("add", gather([x, constant(np.zeros(1))], places.ravel()), size)


def blend(a: Node, b: Node, gate: Node) -> Node:
    """The form a + gate (b - a) would lose b beside a large a."""
    return (1 - gate) * a + gate * b


def as_blend(node: Node) -> tuple[Node, Node, Node] | None:
    """The arguments from which `blend` makes this node, if there are any."""
    if [node.name, *(term.name for term in node.sources)] == ["add", "multiply", "multiply"]:
        (rest, a), (gate, b) = (term.sources for term in node.sources)
        return (a, b, gate) if complement_of(rest) is gate else None
    return None


def complement_of(node: Node) -> Node | None:
    """g, of 1 - g."""
    match node:
        case Map(name="subtract", sources=(Constant(values=ones), gate)) if (ones == 1).all():
            return gate
    return None


def polynomial_slope(P: tuple[float, ...], value: Node, rate: Node) -> Node:
    return PolynomialSlope(value.size, (value, rate), P)


def select(letter: Node, options: Sequence[Node]) -> Node:
    return options[0] if len(options) == 1 else Select(options[0].size, (letter, *options))


def softmax(x: Node) -> Node:
    return Softmax(x.size, (x,)) if x.size > 1 else 0 * x + 1


def detached(x: Node) -> Node:
    return Detached(x.size, (x,))


def solve(A: Node, b: Node) -> Node:
    """x with ``A x = b``, for a small A given row by row.

    Modified Gram-Schmidt on (A, b) is backward stable, by Björck's "Solving linear least squares
    problems by Gram-Schmidt orthogonalization". It needs no pivots, so the result is analytic.
    """
    n = b.size
    # The columns that are left, one after the other, with b last.
    rest, shares = concatenate(A[np.arange(n * n).reshape(n, n).T], b), []
    for left in range(n, 0, -1):
        column, later = rest[np.tile(np.arange(n), left)], rest[n:]
        shares.append(row_sums(column * later, left) / spread(dot(rest[:n], rest[:n]), left))
        rest = later - shares[-1][np.repeat(np.arange(left), n)] * column
    x = shares.pop()
    for row in reversed(shares):
        x = concatenate(row[-1] - dot(row[:-1], x), x)
    return x


def with_sources(node: Node, sources: Sequence[Node]) -> Node:
    is_same = tuple(sources) == node.sources
    if isinstance(node, MatVec) and (not is_same or isinstance(sources[0], Constant)):
        return matvec(*sources)
    return node if is_same else replace(node, sources=tuple(sources))
