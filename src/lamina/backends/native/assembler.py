"""Turns a chain of elementwise nodes into steps for the accumulator machine.

The machine (native/kernels/machine.h) holds one value in registers. A step combines it with up to
two slots: the chain's inputs, its draws, its outputs, its constants and temporaries, in that order.
"""

from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from lamina import _native
from lamina.engine.ir import Node, Value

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
    """`steps` holds an opcode and two slots per step. Outputs are stored after every other step."""

    roles: list[Role]
    draws: list[Node]
    constants: list[Node]
    temporaries: int
    steps: list[int]


class _Term(NamedTuple):
    result: Value
    op: str
    operands: tuple[Value, ...]


def assemble(nodes: Sequence[Node], inputs: Sequence[Value], outputs: Sequence[Value]) -> Code:
    draws, constants = ([node for node in nodes if node.op == op] for op in ("random", "constant"))
    summed = [y.node.op == "reduce" for y in outputs]
    stored = [y.node.inputs[0] if total else y for y, total in zip(outputs, summed, strict=True)]
    roles = [Role.INPUT] * len(inputs) + [Role.DRAW] * len(draws)
    first_output = len(roles)
    roles += [Role.TOTAL if total else Role.OUTPUT for total in summed]

    slots = {x: i for i, x in enumerate([*inputs, *(node.outputs[0] for node in draws)])}
    slots |= {node.outputs[0]: i for i, node in enumerate(constants, len(roles))}
    terms = _terms([node for node in nodes if node.inputs and node.op != "reduce"], stored)
    reads = Counter([*stored, *(x for term in terms for x in term.operands)])
    machine = _Machine(slots, len(roles) + len(constants), reads)
    for term in terms:
        machine.compute(term)
    for slot, y in sorted(enumerate(stored, first_output), key=lambda s: s[1] is not machine.held):
        machine.store(y, slot)
    return Code(roles, draws, constants, machine.temporaries, machine.steps)


def _terms(nodes: list[Node], stored: list[Value]) -> list[_Term]:
    """The nodes, with squares spotted and each product that only feeds a sum folded into it."""
    reads = Counter([*stored, *(x for node in nodes for x in node.inputs)])
    terms: dict[Value, _Term] = {}
    for node in nodes:
        (y,), op, operands = node.outputs, node.op, node.inputs
        if op == "mul" and operands[0] is operands[1]:
            op, operands = "square", operands[:1]
        elif op == "add":
            for product, other in (operands[::-1], operands):
                if product in terms and terms[product].op == "mul" and reads[product] == 1:
                    op, operands = "fma", (*terms.pop(product).operands, other)
                    break
        terms[y] = _Term(y, op, operands)
    return list(terms.values())


class _Machine:
    """Tracks what the accumulator and the slots hold as steps are added."""

    def __init__(
        self, slots: dict[Value, int], first_temporary: int, reads: Counter[Value]
    ) -> None:
        self.slots, self.first_temporary, self.reads = slots, first_temporary, reads
        self.held: Value | None = None
        self.steps: list[int] = []
        self.temporaries = 0
        self.spare: list[int] = []

    def compute(self, term: _Term) -> None:
        forms, operands = _FORMS.get(term.op, (term.op,)), list(term.operands)
        position = next((i for i in range(len(forms)) if operands[i] is self.held), 0)
        first = operands.pop(position)
        if self.held and self.reads[self.held] > (first is self.held):
            self._spill(self.held)
        self._load(first)
        self._step(forms[position], *(self.slots[x] for x in operands))
        self.held = term.result
        for x in term.operands:
            self.reads[x] -= 1
            if not self.reads[x] and self.slots.get(x, 0) >= self.first_temporary:
                self.spare.append(self.slots.pop(x))

    def store(self, value: Value, slot: int) -> None:
        self._load(value)
        self._step("store", slot)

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

    def _step(self, opcode: str, a: int = 0, b: int = 0) -> None:
        self.steps += (_OPCODES[opcode], a, b)
