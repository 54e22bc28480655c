"""Keep the predictions of causal convolutions independent of later steps, to the last bit.

Winograd's method lets each input affect the rounding of its whole tile. That does training no harm.
Elsewhere a causal convolution gets the attribute "local", which rules the method out.
"""

from lamina.backends.native.passes.operations import Operation
from lamina.engine.primitives.windows import CONV, CONV_WEIGHT_GRAD


def keep_causal(listed: list[Operation]) -> list[Operation]:
    if not any(operation.op is CONV_WEIGHT_GRAD for operation in listed):
        for operation in listed:
            if operation.op is CONV and len(operation.attrs["kernel"]) == 1:
                ((_, after),) = operation.attrs["padding"]
                operation.attrs = {**operation.attrs, "local": after == 0}
    return listed
