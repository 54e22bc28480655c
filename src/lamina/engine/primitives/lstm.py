"""The recurrence of an LSTM with tanh and sigmoid gates."""

from lamina.engine.ir import Node, Pull, Value, gradient_of
from lamina.engine.primitives.elementwise import mul
from lamina.engine.primitives.moves import concat, full, reduce, reshape, slice_axis
from lamina.engine.primitives.products import flipped, product_like


def lstm(
    z: Value,
    rw: Value,
    h: Value,
    c: Value,
    mask: Value | None,
    peepholes: Value | None,
    reset: bool,
) -> tuple[Value, ...]:
    """Run over the projected inputs `z` (N, T, 4H): candidate, forget, output and input blocks.

    `mask` is (N, T). At a masked step the output is 0, and the state carries over, or becomes 0 if
    `reset`. `peepholes` (3, H) belong to the forget, output and input gates.

    The results are the outputs, the last h and the last c; then, for the gradient alone, the
    activated gates, c after each step, and h before each step.
    """
    series = (*z.shape[:2], h.shape[1])
    inputs = [z, rw, h, c, *(x for x in (mask, peepholes) if x)]
    attrs = {"masked": mask is not None, "peepholes": peepholes is not None, "reset": reset}
    return Node("lstm", inputs, [series, h.shape, c.shape, z.shape, series, series], attrs).outputs


@gradient_of("lstm")
def _(pull: Pull) -> list[Value | None]:
    node = pull.node
    z, rw, h, c, *optional = node.inputs
    gates, cells, previous = node.outputs[3:]
    given = [g or full(y.shape, 0) for g, y in zip(pull.gradients, node.outputs[:3], strict=False)]
    inputs = [*given, rw, c, gates, cells, *optional]
    dz, dh, dc = Node("lstm_grad", inputs, [z.shape, h.shape, c.shape], node.attrs).outputs
    (batch, time, width), size = z.shape, h.shape[1]
    rows = reshape(previous, (batch * time, size))
    gradients: list[Value | None] = [
        dz,
        product_like(rw, flipped(rows), reshape(dz, (batch * time, width))),
        dh,
        dc,
    ]
    if node.attrs["masked"]:
        gradients.append(None)
    if node.attrs["peepholes"]:
        before = slice_axis(concat([reshape(c, (batch, 1, size)), cells], 1), 1, 0, time)
        sums = [
            reduce(mul(slice_axis(dz, 2, block * size, size), cell), "sum", (0, 1))
            for block, cell in ((1, before), (2, cells), (3, before))
        ]
        gradients.append(reshape(concat(sums, 0), (3, size)))
    return gradients
