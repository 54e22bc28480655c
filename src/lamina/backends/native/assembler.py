"""Turns a chain of elementwise nodes into steps for the accumulator machine.

The machine (native/kernels/machine.h) holds one value in registers. A step combines it with up to
three slots: the chain's inputs, draws, outputs, constants and temporaries, in that order.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from lamina import _native
from lamina.backends.native.terms import Term, terms
from lamina.engine.ir import OpNode, Value
from lamina.engine.primitives.moves import REDUCE
from lamina.engine.primitives.sources import CONSTANT, RANDOM

_OPCODES = {name: code for code, name in enumerate(_native.OPCODES)}

# For each operand in turn, the opcode that expects it in the accumulator and the others in slots.
# Operations that are not listed have one opcode, of their own name, for their first operand.
_FORMS = {
    **{op: (op, op) for op in ("add", "mul", "max", "min", "eq")},
    "sub": ("sub", "sub_from"),
    "div": ("div", "div_into"),
    "lt": ("lt", "gt"),
    "le": ("le", "ge"),
    "where": ("where", "keep_if", "replace_if"),
    "fma": ("mul_add", "mul_add", "add_product"),
}


class Role(IntEnum):
    """What a stream is for, as native/kernels/elementwise.cpp numbers them."""

    INPUT, DRAW, OUTPUT, TOTAL = range(4)


class Code(NamedTuple):
    """A chain, assembled.

    Attributes:
        steps: An opcode and three slots per step.
        in_place: The numbers of an output and of an input that is not read once that is stored.
    """

    roles: list[Role]
    draws: list[OpNode]
    constants: list[OpNode]
    temporaries: int
    steps: list[int]
    in_place: list[tuple[int, int]]


def assemble(nodes: Sequence[OpNode], inputs: Sequence[Value], outputs: Sequence[Value]) -> Code:
    draws, constants = ([node for node in nodes if node.op is op] for op in (RANDOM, CONSTANT))
    summed = [y.node.op is REDUCE for y in outputs]
    stored = [y.node.inputs[0] if total else y for y, total in zip(outputs, summed, strict=True)]
    roles = [Role.INPUT] * len(inputs) + [Role.DRAW] * len(draws)
    first_output = len(roles)
    roles += [Role.TOTAL if total else Role.OUTPUT for total in summed]

    slots = {x: i for i, x in enumerate([*inputs, *(node.outputs[0] for node in draws)])}
    slots |= {node.outputs[0]: i for i, node in enumerate(constants, len(roles))}
    work = terms([node for node in nodes if node.inputs and node.op is not REDUCE], stored)
    machine = _Machine(slots, len(roles) + len(constants), work)
    destinations = defaultdict(list)
    for slot, y in enumerate(stored, first_output):
        destinations[y].append((slot, roles[slot]))
    for draw in draws:
        machine.store(draw.outputs[0], destinations[draw.outputs[0]])
    for term in work:
        machine.compute(term)
        machine.store(term.result, destinations[term.result])

    last_read = {x: when for when, term in enumerate(work) for x in term.operands}
    made = {term.result: when for when, term in enumerate(work)}
    in_place = [
        (o, i)
        for o, y in enumerate(outputs)
        for i, x in enumerate(inputs)
        if y in made and _same_size(x, y) and last_read[x] <= made[y]
    ]
    return Code(roles, draws, constants, machine.temporaries, machine.steps, in_place)


def _same_size(x: Value, y: Value) -> bool:
    return [n for n in x.shape if n != 1] == [n for n in y.shape if n != 1]


class _Machine:
    """Tracks what the accumulator and the slots hold as steps are added."""

    def __init__(self, slots: dict[Value, int], first_temporary: int, work: list[Term]) -> None:
        self.slots, self.first_temporary = slots, first_temporary
        self.reads = Counter(x for term in work for x in term.operands)
        self.held: Value | None = None
        self.steps: list[int] = []
        self.temporaries = 0
        self.spare: list[int] = []

    def compute(self, term: Term) -> None:
        forms, operands = _FORMS.get(term.op, (term.op,)), list(term.operands)
        position = next((i for i in range(len(forms)) if operands[i] is self.held), 0)
        first = operands.pop(position)
        if (
            self.held
            and self.held not in self.slots
            and self.reads[self.held] > (first is self.held)
        ):
            self._spill(self.held)
        self._load(first)
        self._step(forms[position], *(self.slots[x] for x in operands))
        self.held = term.result
        for x in term.operands:
            self.reads[x] -= 1
            if not self.reads[x] and self.slots.get(x, 0) >= self.first_temporary:
                self.spare.append(self.slots.pop(x))

    def store(self, value: Value, outputs: list[tuple[int, Role]]) -> None:
        """Later steps read the value back from an output, which saves them a temporary."""
        for slot, role in outputs:
            self._load(value)
            self._step("store" if role is Role.OUTPUT else "accumulate", slot)
            if role is Role.OUTPUT:
                self.slots.setdefault(value, slot)

    def _spill(self, value: Value) -> None:
        if not self.spare:
            self.spare.append(self.first_temporary + self.temporaries)
            self.temporaries += 1
        self.slots[value] = self.spare.pop()
        self._step("store", self.slots[value])

    def _load(self, value: Value) -> None:
        if value is not self.held:
            self._step("load", self.slots[value])
            self.held = value

    def _step(self, opcode: str, a: int = 0, b: int = 0, c: int = 0) -> None:
        self.steps += (_OPCODES[opcode], a, b, c)
