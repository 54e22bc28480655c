"""Move a bias, a sum, a ReLU or a ReLU's gradient into the kernel beside it.

Each saves a pass over memory. Afterwards these operations have more inputs, None where absent:

- the `PRODUCTS`: a, b, bias, addend, gate. The result is `a @ b + bias + addend`, through a ReLU
  given the attribute "relu", and zero where `gate` is not above zero. The attribute "shape" is the
  product's own shape, since the result may have been reshaped on the way.
- batch_norm_grad: beta, last. If it is there, dy is the gradient after a ReLU.
- layer_norm's gradient: an addend of dx, last, such as the gradient of a residual connection.

A batch_norm may get the attribute "relu", and a pool_grad "gate" (by its own first input).
"""

from lamina.backends.native.passes.operations import Operation, readers
from lamina.engine.composites.layer_norm import layer_norm
from lamina.engine.ir import INT, Value
from lamina.engine.primitives.elementwise import ADD, LT, MAX, WHERE
from lamina.engine.primitives.moves import RESHAPE, number
from lamina.engine.primitives.normalization import BATCH_NORM, BATCH_NORM_GRAD
from lamina.engine.primitives.products import MATMUL
from lamina.engine.primitives.windows import CONV, CONV_INPUT_GRAD, POOL_GRAD

PRODUCTS = (MATMUL, CONV, CONV_INPUT_GRAD)


def attach_epilogues(listed: list[Operation], results: list[Value]) -> list[Operation]:
    """The operations, some grown. What they replace is left for `pruned` to drop."""
    growth = _Growth(listed, results)
    rules = dict.fromkeys(PRODUCTS, growth.product) | {
        BATCH_NORM: growth.batch_norm,
        BATCH_NORM_GRAD: growth.batch_norm_grad,
        POOL_GRAD: growth.pool_grad,
        layer_norm.backward: growth.layer_norm_grad,
    }
    # From the end, so that of two products that are added, the later one takes the sum.
    for operation in reversed(listed):
        if operation.op in rules:
            rules[operation.op](operation)
    kept = [operation for operation in listed if operation not in growth.absorbed]
    return sorted(kept, key=growth.position.__getitem__)


class _Growth:
    def __init__(self, listed: list[Operation], results: list[Value]) -> None:
        self.readers, self.results = readers(listed), set(results)
        self.position = {operation: i for i, operation in enumerate(listed)}
        self.absorbed: set[Operation] = set()

    def product(self, operation: Operation) -> None:
        y = operation.outputs[0]
        assert y
        shape, serial = y.shape, y.node.serial
        bias = addend = gate = None
        relu = False
        while (next_ := self._only_reader(y)) and not gate:
            other = _added_to(y, next_) if not relu else None
            if other and not bias and _is_row(other, y) and y.shape[-1:] == shape[-1:]:
                bias = other
            # Waiting for a later addend would keep the product's operands alive.
            elif other and not addend and other.shape == y.shape and other.node.serial < serial:
                addend = other
            elif _rectified(next_) is y:
                relu = True
            elif not (gate := _gate(next_, y)) and next_.node.op is not RESHAPE:
                break
            y = self._absorb(operation, next_)
        operation.inputs += [bias, addend, gate]
        operation.attrs = {**operation.attrs, "relu": relu, "shape": shape}

    def batch_norm(self, operation: Operation) -> None:
        y = operation.outputs[0]
        if (next_ := self._only_reader(y)) and _rectified(next_) is y:
            # It stays where it is, because the statistics may be read before the ReLU is.
            self.absorbed.update(self.readers[y])
            operation.outputs[0] = next_
            operation.attrs = {**operation.attrs, "relu": True}

    def batch_norm_grad(self, operation: Operation) -> None:
        x, gamma, mean, _, dy = operation.inputs
        assert mean and dy
        forward, beta = mean.node, None
        if forward.op is BATCH_NORM and forward.inputs[:2] == (x, gamma) and dy.node.inputs[1:]:
            gate = _gate(dy, ungated := dy.node.inputs[1])
            if gate and _rectified(gate) is forward.outputs[0] and len(self.readers[dy]) == 1:
                operation.inputs[4], beta = ungated, forward.inputs[2]
                self.readers[ungated].append(operation)
        operation.inputs.append(beta)

    def layer_norm_grad(self, operation: Operation) -> None:
        dx, addend = operation.outputs[0], None
        if dx and (next_ := self._only_reader(dx)):
            other = _added_to(dx, next_)
            if other and other.shape == dx.shape and other.node.serial < dx.node.serial:
                # It stays where it is, because its other results may be read before the sum is.
                self.absorbed.update(self.readers[dx])
                operation.outputs[0], addend = next_, other
        operation.inputs.append(addend)

    def pool_grad(self, operation: Operation) -> None:
        x, dx = operation.inputs[0], operation.outputs[0]
        if operation.attrs["kind"] != "max":
            operation.inputs[0] = None
        elif (next_ := self._only_reader(dx)) and _gate(next_, dx) is x:
            self._absorb(operation, next_)
            operation.attrs = {**operation.attrs, "gate": True}

    def _only_reader(self, y: Value | None) -> Value | None:
        """The result of the only operation that needs `y`, if it is of a kind to absorb."""
        found = self.readers[y]
        if len(found) != 1 or y in self.results or found[0] in self.absorbed:
            return None
        return found[0].outputs[0] if found[0].op in (ADD, MAX, WHERE, RESHAPE) else None

    def _absorb(self, operation: Operation, result: Value) -> Value:
        """Let `operation` give `result`, and take the place of what gave it."""
        (reader,) = self.readers[operation.outputs[0]]
        self.absorbed.add(reader)
        self.position[operation] = self.position[reader]
        operation.outputs[0] = result
        return result


def _added_to(y: Value, result: Value) -> Value | None:
    if result.node.op is not ADD or result.shape != y.shape:
        return None
    a, b = result.node.inputs
    return b if a is y else a


def _is_row(x: Value, like: Value) -> bool:
    return x.shape[-1:] == like.shape[-1:] and all(size == 1 for size in x.shape[:-1])


def _rectified(result: Value) -> Value | None:
    """The x of `max(x, 0)`."""
    node = result.node
    return node.inputs[0] if node.op is MAX and _is_zero(node.inputs[1]) else None


def _gate(result: Value, gradient: Value | None) -> Value | None:
    """The y of `where(0 < y, gradient, 0)`."""
    if result.node.op is not WHERE:
        return None
    condition, chosen, otherwise = result.node.inputs
    if chosen is not gradient or condition.node.op is not LT or not _is_zero(otherwise):
        return None
    zero, y = condition.node.inputs
    return (
        y
        if _is_zero(zero) and y.dtype is not INT and y.shape == chosen.shape == result.shape
        else None
    )


def _is_zero(x: Value) -> bool:
    return not x.shape and number(x) == 0
