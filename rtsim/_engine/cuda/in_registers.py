"""A narrow routine: straight-line text with a variable for each value."""

import numpy as np

from ..._validation import Integers
from ..instructions import Code, Instruction, Operation
from ..polynomials import Terms
from .writer import Writer


class InRegisters(Writer):
    _array = "given"

    def __init__(self, code: Code) -> None:
        super().__init__(code)
        for array, values in (("x", code.state), ("u", code.input)):
            for i, value in enumerate(values):
                self._define(value, f"{array}[{i}]")
        for values, slots in code.constants:
            for value, number in zip(values, self._named(slots), strict=True):
                self._define(value, number)
        for step in code.instructions:
            for value, expression in zip(step.writes, self._expressions(step), strict=True):
                self._define(value, expression)
        self.lines += [f"results[{i}] = v{value};" for i, value in enumerate(code.result)]
        if self._first_guard:
            self.lines += ["if (!guards)", "    return;"]
        for step, first in self._first_guard.items():
            self.lines += [f"guards[{i}] = v{value};" for i, value in enumerate(step.reads, first)]

    def _define(self, value: int, expression: str) -> None:
        self.lines.append(f"const vec v{value} = {expression};")

    def _named(self, slots: Integers) -> list[str]:
        first = self._place(slots)
        return [f"given[{first + i}]" for i in range(slots.size)]

    def _sum(self, slots: Integers, factors: list[str], name: str) -> str:
        """The first number, plus each further one times its factor."""
        first, *weights = self._named(slots)
        self.lines.append(f"vec {name} = {first};")
        for weight, factor in zip(weights, factors, strict=True):
            self.lines.append(f"{name} = mul_add({weight}, {factor}, {name});")
        return name

    def _equation(self, terms: Terms, index: int, names: list[str], name: str) -> str:
        (chosen,) = np.nonzero(terms.rows == index)
        products = [
            names[a] if b < 0 else f"{names[a]} * {names[b]}"
            for a, b in zip(terms.first[chosen], terms.second[chosen], strict=True)
        ]
        slots = np.append(terms.constants[index], terms.coefficients[chosen])
        return self._sum(slots, products, name)

    def _expressions(self, step: Instruction) -> list[str]:
        names, size = [f"v{value}" for value in step.reads], len(step.writes)
        if step.operation == Operation.AFFINE:
            rows = zip(step.values, step.writes, strict=True)
            sums = [self._sum(slots, names, f"sum{value}") for slots, value in rows]
            return [f"kernel_relu({name})" for name in sums] if step.parameter else sums
        if (terms := step.terms) is not None:
            options = [
                self._equation(terms, index, names, f"sum{step.writes[0]}_{index}")
                for index in range(len(terms.constants))
            ]
            return [_by_letter(names[-1], options[i::size]) for i in range(size)]
        if step.operation == Operation.SELECT:
            return [_by_letter(names[-1], names[i:-1:size]) for i in range(size)]
        form = self._form(step)
        return [form.format(*names[i::size]) for i in range(size)]


def _by_letter(letter: str, options: list[str]) -> str:
    choices = (f"{letter}.value == {k} ? {option} : " for k, option in enumerate(options[:-1]))
    return "".join(choices) + options[-1]
