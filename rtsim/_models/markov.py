"""Deep Markov models."""

from functools import cached_property

from .._errors import InputError
from .._graph import nodes
from .._validation import ArrayLike, as_choice, describe
from .base import Discrete, as_start
from .formula import Formula
from .function import Function, as_function
from .mlp import MLP, as_part

NOISES = ("std", "variance", "logvar")


def _without_log(scale: nodes.Node, noise: str) -> nodes.Node:
    return nodes.activate(nodes.scale(0.5, scale), "exp") if noise == "logvar" else scale


class _Markov(Discrete):
    emission: Function | None

    def _finish(
        self, width: int, dim: int, emission: Function | None, x0: ArrayLike, **parts: object
    ) -> None:
        """Keep the arguments; `width` is that of concat(x, u)."""
        emission = None if emission is None else as_function(emission, "emission", dim)
        self._keep(**parts, emission=emission, x0=as_start(x0, dim))
        self._set_sizes(dim, width - dim, dim if emission is None else emission._outputs)

    def _mean_and_scale(self, joined: nodes.Node) -> tuple[nodes.Node, nodes.Node]:
        raise NotImplementedError

    @cached_property
    def _transition(self) -> nodes.Graph:
        x, u = nodes.argument(self.dim), nodes.argument(self._inputs)
        return nodes.Graph(x, u, nodes.concatenate(*self._mean_and_scale(nodes.concatenate(x, u))))

    @cached_property
    def _readout(self) -> nodes.Graph | None:
        return None if self.emission is None else self.emission._graph


def _as_state_map(value: MLP, name: str) -> MLP:
    network = as_part(value, name)
    if network.dim < network._outputs:
        raise InputError(
            f"{name} returns a state of {network._outputs} values, so it must read at least as "
            f"many, concat(x, u); it reads {network.dim}. Weights are out × in."
        )
    return network


class DMM(_Markov):
    """The deep Markov model ``x⁺ = mean(x, u) + s ⊙ ε``, with ``ε ~ N(0, I)``.

    Parameters
    ----------
    mean, scale : MLP
        Both read ``concat(x, u)``.
    noise : {"std", "variance", "logvar"}
        Whether `scale` returns s, s² or log s².
    emission : MLP, optional
        From the state to the output, which is otherwise the state itself.
    x0 : array_like, shape (n,), optional
        The start; zero by default.
    """

    mean: MLP
    scale: MLP
    noise: str

    def __init__(
        self,
        mean: MLP,
        scale: MLP,
        *,
        noise: str = "std",
        emission: Function | None = None,
        x0: ArrayLike | None = None,
    ) -> None:
        mean = _as_state_map(mean, "mean")
        scale = as_part(scale, "scale", mean.dim, mean._outputs)
        noise = as_choice(noise, "noise", NOISES)
        self._finish(mean.dim, mean._outputs, emission, x0, mean=mean, scale=scale, noise=noise)
        self._set(_scale_is_variance=noise == "variance")

    def _mean_and_scale(self, joined: nodes.Node) -> tuple[nodes.Node, nodes.Node]:
        return self.mean._apply(joined), _without_log(self.scale._apply(joined), self.noise)

    def _details(self) -> list[str]:
        return [*super()._details(), f"noise={self.noise!r}"]


class GatedDMM(_Markov):
    """The gated transition of Krishnan, Shalit and Sontag, as in Pyro.

    ``x⁺ = (1 - g) ⊙ l + g ⊙ p + scale(relu(p)) ⊙ ε``, with ``ε ~ N(0, I)``.

    Parameters
    ----------
    gate, proposal, linear : MLP
        They read ``concat(x, u)`` and give g, p and l. Each brings its own output activation:
        a sigmoid for the gate, as a rule.
    scale : MLP
        From relu(p) to the standard deviation.
    emission : MLP, optional
        From the state to the output, which is otherwise the state itself.
    x0 : array_like, shape (n,), optional
        The start; zero by default.
    """

    gate: MLP
    proposal: MLP
    linear: MLP
    scale: MLP

    def __init__(
        self,
        gate: MLP,
        proposal: MLP,
        linear: MLP,
        scale: MLP,
        *,
        emission: Function | None = None,
        x0: ArrayLike | None = None,
    ) -> None:
        gate = _as_state_map(gate, "gate")
        width, dim = gate.dim, gate._outputs
        self._finish(
            width,
            dim,
            emission,
            x0,
            gate=gate,
            proposal=as_part(proposal, "proposal", width, dim),
            linear=as_part(linear, "linear", width, dim),
            scale=as_part(scale, "scale", dim, dim),
        )

    def _mean_and_scale(self, joined: nodes.Node) -> tuple[nodes.Node, nodes.Node]:
        gate, proposal, linear = (n._apply(joined) for n in (self.gate, self.proposal, self.linear))
        mean = nodes.blend(linear, proposal, gate)
        return mean, self.scale._apply(nodes.activate(proposal, "relu"))


class GeneralDMM(_Markov):
    """An imported DMM of any other shape; `formula` gives ``concat(mean, scale)`` of x and u."""

    formula: Formula
    noise: str

    def __init__(
        self,
        formula: Formula,
        *,
        noise: str = "std",
        emission: Function | None = None,
        x0: ArrayLike | None = None,
    ) -> None:
        if not isinstance(formula, Formula) or formula._outputs != 2 * formula.sizes[0]:
            raise InputError(f"formula must give a mean and a scale, got {describe(formula)}.")
        noise = as_choice(noise, "noise", NOISES)
        self._finish(formula.dim, formula.sizes[0], emission, x0, formula=formula, noise=noise)
        self._set(_scale_is_variance=noise == "variance")

    @cached_property
    def _transition(self) -> nodes.Graph:
        graph = self.formula._graph
        mean, scale = nodes.halves(graph.result)
        result = nodes.concatenate(mean, _without_log(scale, self.noise))
        return nodes.Graph(graph.state, graph.input, result)

    def _details(self) -> list[str]:
        return [*super()._details(), f"noise={self.noise!r}"]
