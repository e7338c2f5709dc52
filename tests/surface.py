"""List the public names, signatures and options. Run as a module, it records them."""

import importlib
import inspect
import pkgutil
from pathlib import Path

import rtsim as rt
import rtsim._cli
from rtsim._models.discretized import Discretized
from rtsim._models.embedding import Embedding
from rtsim._results import Result

RECORD = Path(__file__).parent / "fixtures" / "surface.txt"


def signature(function):
    own = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in own.parameters.values() if p.name != "self"]
    return str(inspect.Signature(bare))


def members(name, kind):
    """Those that rtsim defines, and not torch or Python."""
    bases = [base for base in kind.__mro__ if base.__module__.startswith("rtsim")]
    names = {key for base in bases for key in [*vars(base), *inspect.get_annotations(base)]}
    for key in sorted(own for own in names if not own.startswith("_")):
        member = getattr(kind, key, None)
        is_method = inspect.isroutine(member) and callable(member)
        yield f"{name}.{key}{signature(member) if is_method else ''}"


def results(kind=Result):
    for own in kind.__subclasses__():
        yield from [own, *results(own)]


def surface():
    for found in pkgutil.walk_packages(rt.__path__, "rtsim."):
        if not found.name.endswith("__main__"):
            importlib.import_module(found.name)
    lines = []
    for module in (rt, rt.plot, rt.nn):
        for key in module.__all__:
            name, value = f"{module.__name__}.{key}", getattr(module, key)
            is_plain = not callable(value) or key.endswith(("Error", "Warning"))
            lines.append(name + ("" if is_plain else signature(value)))
            lines += members(name, value) if inspect.isclass(value) else []
    for kind in (*results(), Embedding, Discretized):
        lines += members(kind.__name__, kind)
    for name, command in rtsim._cli.rtsim.commands.items():
        lines += [f"rtsim {name} {flag}" for option in command.params for flag in option.opts]
    return sorted(lines)


if __name__ == "__main__":
    RECORD.write_text("\n".join(surface()) + "\n")
