"""Let a convolution read the parts of a concatenation, and upsampled images, where they lie.

That spares a U-Net its largest copies. The convolution, and its weights' gradient, get the first
source in the place of x and the others as last inputs. Their attribute "doublings" says how often
each source's height and width are doubled, and "x_shape" is the shape of the x that they form.
"""

from lamina.backends.native.passes.operations import Operation, readers
from lamina.engine.ir import FLOAT, Value
from lamina.engine.primitives.moves import BROADCAST, CONCAT, RESHAPE
from lamina.engine.primitives.windows import CONV, CONV_WEIGHT_GRAD


def read_sources(listed: list[Operation], results: list[Value]) -> list[Operation]:
    """Takes operations whose epilogues are attached, and leaves the copies for `pruned`."""
    reading = readers(listed)
    for maker in listed:
        x = maker.outputs[0] if maker.op in (CONCAT, RESHAPE) else None
        if not x or len(x.shape) != 4 or x in results or not _is_only_convolved(x, reading[x]):
            continue
        joins = maker.op is CONCAT and maker.attrs["axis"] == 3
        sources, doublings = zip(
            *map(_before_upsampling, x.node.inputs if joins else [x]), strict=True
        )
        if (joins or doublings[0]) and all(source.dtype is FLOAT for source in sources):
            for conv in reading[x]:
                conv.inputs = [sources[0], *conv.inputs[1:], *sources[1:]]
                conv.attrs = {**conv.attrs, "doublings": doublings, "x_shape": x.shape}
    return listed


def _is_only_convolved(x: Value, reading: list[Operation]) -> bool:
    """Whether just one convolution reads it, with a window that suits Winograd's method."""
    return [each.op for each in reading] in ([CONV], [CONV, CONV_WEIGHT_GRAD]) and all(
        each.inputs[0] is x
        and "doublings" not in each.attrs
        and each.attrs["groups"] == 1
        and tuple(each.attrs["kernel"]) in ((3, 3), (5, 5))
        and tuple(each.attrs["stride"]) == (1, 1)
        for each in reading
    )


def _before_upsampling(x: Value) -> tuple[Value, int]:
    """The images that `x` repeats, in any shape, and how often their size is doubled."""
    shapes, source = [], x
    for op in (RESHAPE, BROADCAST, RESHAPE, BROADCAST):
        if source.node.op is not op:
            return x, 0
        source = source.node.inputs[0]
        shapes.append(source.shape)
    if len(source.shape) == 5:
        batch, height, _, width, channels = source.shape
        for doublings in (1, 2, 3):
            times = 1 << doublings
            if [x.shape, *shapes] == [
                (batch, height * times, width * times, channels),
                (batch, height * times, width, times, channels),
                (batch, height * times, width, 1, channels),
                (batch, height, times, width, channels),
                (batch, height, 1, width, channels),
            ]:
                return source, doublings
    return x, 0
