"""Deep Markov models."""

from collections.abc import Callable

from .._errors import InputError
from .._graph import nodes
from .._graph.graph import Graph
from .._validation import ArrayLike, as_choice, describe
from .base import Discrete, as_start
from .formula import Formula
from .function import Emitting, Function, as_emission
from .mlp import MLP, as_part
from .system import Parameters

NOISES = ("std", "variance", "logvar")
# From the name of one of a DMM's networks, and what it reads, to what it gives.
Networks = Callable[[str, nodes.Node], nodes.Node]


def _std_of(scale: nodes.Node, noise: str) -> nodes.Node:
    if noise == "logvar":
        return (0.5 * scale).map("exp")
    return scale.map("sqrt") if noise == "variance" else scale


class _Markov(Emitting, Discrete):
    def _finish(
        self, width: int, dim: int, emission: Function | None, x0: ArrayLike, **parts: object
    ) -> None:
        """Keep the arguments; `width` is that of concat(x, u)."""
        emission = as_emission(emission, dim, width - dim)
        self._keep(**parts, emission=emission, x0=as_start(x0, dim))
        self._set_sizes(dim, width - dim, dim if emission is None else emission._outputs)

    @staticmethod
    def _wiring(networks: Networks, joined: nodes.Node, noise: str) -> dict[str, nodes.Node]:
        """The mean and the std, from concat(x, u). `rtsim.nn` runs it on torch's layers."""
        raise NotImplementedError

    def _equations(self, p: Parameters) -> Graph:
        def networks(name: str, argument: nodes.Node) -> nodes.Node:
            network: MLP = getattr(self, name)
            return network._applied(p.within(name), argument)

        (x, u), noise = self._graph_arguments(), self._arguments.get("noise", "std")
        return Graph([x, u], **self._wiring(networks, nodes.concatenate(x, u), noise))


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
        From x, or from ``concat(x, u)``, to the output, which is otherwise the state itself.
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

    @staticmethod
    def _wiring(networks: Networks, joined: nodes.Node, noise: str) -> dict[str, nodes.Node]:
        return {"mean": networks("mean", joined), "std": _std_of(networks("scale", joined), noise)}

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
        From x, or from ``concat(x, u)``, to the output, which is otherwise the state itself.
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

    @staticmethod
    def _wiring(networks: Networks, joined: nodes.Node, noise: str) -> dict[str, nodes.Node]:
        gate, proposal, linear = (networks(name, joined) for name in ("gate", "proposal", "linear"))
        mean = nodes.blend(linear, proposal, gate)
        return {"mean": mean, "std": networks("scale", proposal.map("relu"))}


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

    def _equations(self, p: Parameters) -> Graph:
        x, u = self._graph_arguments()
        mean, scale = nodes.halves(self.formula._applied(p.within("formula"), x, u))
        return Graph([x, u], mean=mean, std=_std_of(scale, self.noise))

    def _details(self) -> list[str]:
        return [*super()._details(), f"noise={self.noise!r}"]
