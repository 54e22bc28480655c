"""Let a matrix product run the chain that reads its result, on each block while it is cached.

That covers any activation and its gradient, a gate, and dropout with the residual sum after it.
The product gets the attribute "chain". The chain's other inputs follow its own, and the chain's
outputs follow its result, which is None if only the chain reads it.
"""

from lamina.backends.native.passes.operations import CHAIN, Operation, readers, trimmed
from lamina.engine.ir import Value
from lamina.engine.primitives.moves import REDUCE
from lamina.engine.primitives.products import MATMUL


def chain_products(listed: list[Operation], results: list[Value]) -> list[Operation]:
    reading, moved = readers(listed), dict[Operation, Operation | None]()
    # From the end, so that of a gate's two products the later one runs the chain.
    for product in reversed(listed):
        if product.op is not MATMUL or not reading[y := product.outputs[0]]:
            continue
        chain = reading[y][0]
        if y and chain not in moved and _can_run(product, y, chain):
            inputs = [*product.inputs, *(x for x in chain.inputs if x is not y)]
            outputs = [y if len(reading[y]) > 1 or y in results else None, *chain.outputs]
            attrs = {**product.attrs, "chain": chain, "result": y}
            moved[product] = None
            moved[chain] = Operation(MATMUL, inputs, outputs, attrs, product.scope, product.mask)
    return [kept for each in listed if (kept := moved.get(each, each))]


def _can_run(product: Operation, y: Value, chain: Operation) -> bool:
    shape = trimmed(y.shape)
    return (
        chain.op is CHAIN
        and chain.attrs["shape"] == shape
        and chain.mask is product.mask
        and chain.scope.phase == product.scope.phase
        and len(product.attrs["shape"]) == 2
        and "sums_rows" not in product.attrs
        and all(node.op is not REDUCE for node in chain.attrs["nodes"])
        # Any other stream would be staged anew for each row of a block.
        and all(trimmed(x.shape) in (shape, shape[-1:], ()) for x in chain.inputs if x)
    )
