"""An ONNX graph under construction: its nodes, its constants and its arithmetic on sizes."""

import functools
import hashlib
import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from lamina.engine.dims import Atom, Dim, Quotient, Size
from lamina.extras import require

onnx = require("onnx", "onnx")

DOUBLE = onnx.TensorProto.DOUBLE
FLOAT, INT64, BOOL = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64, onnx.TensorProto.BOOL


class GraphBuilder:
    """Nodes in order. A loop's body has a `parent`, whose constants and sizes it shares.

    Attributes:
        layer: Starts the names of new nodes, so that a viewer shows whose they are.
        symbols: For each free size, the input and the axis that it is read from.
    """

    def __init__(self, parent: "GraphBuilder | None" = None) -> None:
        self.root: GraphBuilder = parent.root if parent else self
        self.layer: str = parent.layer if parent else ""
        self.symbols: dict[str, tuple[str, int]] = {}
        self._nodes: list[Any] = []
        self.constants: dict[str, np.ndarray] = {}
        self._known: dict[Hashable, Any] = {}
        self._serials = itertools.count()

    def name(self, kind: str) -> str:
        return f"{self.layer}/{kind}_{next(self.root._serials)}"

    def several(self, op: str, inputs: Sequence[str], count: int, **attrs: Any) -> list[str]:
        """Add a node with `count` results, and return their names."""
        outputs = [self.name(op) for _ in range(count)]
        self._nodes.append(onnx.helper.make_node(op, inputs, outputs, outputs[0], **attrs))
        return outputs

    def add(self, op: str, *inputs: str, **attrs: Any) -> str:
        """The result of a node, which is added unless the same one is there already."""
        key = (op, inputs, repr(attrs))
        if key not in self._known:
            self._known[key] = self.several(op, inputs, 1, **attrs)[0]
        return str(self._known[key])

    def output(self, source: str, name: str) -> None:
        """Give a result a name of the caller's choice."""
        self._nodes.append(onnx.helper.make_node("Identity", [source], [name], self.name("Output")))

    def constant(self, value: Any, dtype: Any = np.float32) -> str:
        """An array is stored once, even if tied weights use it with their axes in other orders."""
        with np.errstate(over="ignore"):
            array = np.asarray(value, dtype)
        order = sorted(range(array.ndim), key=lambda a: (array.shape[a] != 1, -array.strides[a]))
        in_memory = np.asarray(array.transpose(order), order="C")
        key, root = (
            (array.dtype, in_memory.shape, hashlib.sha256(in_memory.data).digest()),
            self.root,
        )
        if key not in root._known:
            root._known[key] = (name := self.name("Constant")), order
            root.constants[name] = array
        name, stored = root._known[key]
        axes = [stored[order.index(axis)] for axis in range(array.ndim)]
        return name if order == stored else root.add("Transpose", name, perm=axes)

    def sizes(self, sizes: Iterable[Size]) -> str:
        """A vector of integers, of which some may depend on the inputs' shapes."""
        listed = list(sizes)
        if not any(isinstance(size, Dim) for size in listed):
            return self.constant(listed, np.int64)
        parts = [self.root._size(size) for size in listed]
        return parts[0] if len(parts) == 1 else self.root.add("Concat", *parts, axis=0)

    def _size(self, size: Size) -> str:
        if not isinstance(size, Dim):
            return self.sizes([size])
        terms = []
        for atoms, k in size.terms.items():
            factors = [*map(self._atom, atoms), *([self._size(k)] if k != 1 or not atoms else [])]
            terms.append(functools.reduce(functools.partial(self.add, "Mul"), factors))
        return functools.reduce(functools.partial(self.add, "Add"), terms)

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, str):
            source, axis = self.symbols[atom]
            return self.add("Shape", source, start=axis, end=axis + 1)
        if isinstance(atom, Quotient):
            # Div rounds towards zero, which is down: a normal form's numerator is never negative.
            return self.add("Div", self._size(atom.numerator), self._size(atom.divisor))
        return self.add("Max", self._size(atom.size), self._size(0))

    def proto(
        self,
        inputs: Mapping[str, Sequence[Any]],
        outputs: Mapping[str, Sequence[Any]],
        types: Mapping[str, int],
    ) -> Any:
        """The graph without its constants, given the shapes of its inputs and outputs by name.

        They are float32 unless `types` says otherwise.
        """
        declare = onnx.helper.make_tensor_value_info
        declared = (
            [declare(name, types.get(name, FLOAT), shape) for name, shape in side.items()]
            for side in (inputs, outputs)
        )
        title = "lamina" if self is self.root else self.name("Body")
        return onnx.helper.make_graph(self._nodes, title, *declared)
