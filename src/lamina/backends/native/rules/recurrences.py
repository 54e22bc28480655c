"""The LSTM's and the GRU's recurrences, which are one pair of kernels with two cells."""

from lamina.backends.native.rules.base import BoundOperation, lowers
from lamina.backends.native.views import View
from lamina.engine.composites.gru import gru, gru_grad
from lamina.engine.composites.lstm import lstm, lstm_grad


@lowers(lstm)
def lstm_forward(call: BoundOperation, z: View, rw: View, *rest: View | None) -> list[View | None]:
    outputs, (series, *others) = _results(call), call.contiguous(z, *rest)
    _launch(call, [series, rw, *others, *outputs], outputs, rw, [(outputs[3], series)])
    return outputs


@lowers(gru)
def gru_forward(call: BoundOperation, z: View, rw: View, *rest: View | None) -> list[View | None]:
    outputs, (series, h, *others) = _results(call), call.contiguous(z, *rest)
    operands = [series, rw, h, None, *others, *outputs[:2], None, *outputs[2:]]
    _launch(call, operands, outputs, rw, [(outputs[2], series)])
    return outputs


@lowers(lstm_grad)
def lstm_backward(call: BoundOperation, *inputs: View) -> list[View | None]:
    rw, outputs = inputs[3], _results(call)
    gradients, rest = call.contiguous(*inputs[:3]), call.contiguous(*inputs[4:])
    _launch(
        call, [*gradients, rw, *rest, *outputs, None, None], outputs, rw, [(outputs[0], rest[1])]
    )
    return outputs


@lowers(gru_grad)
def gru_backward(call: BoundOperation, *inputs: View) -> list[View | None]:
    rw, outputs = inputs[2], _results(call)
    dy, dh, gates, carried, previous, mask = call.contiguous(*inputs[:2], *inputs[3:])
    dz, dh0, dcarried = outputs
    operands = [
        dy,
        dh,
        None,
        rw,
        None,
        gates,
        carried,
        mask,
        None,
        dz,
        dh0,
        None,
        previous,
        dcarried,
    ]
    _launch(call, operands, outputs, rw, [(dz, gates), (dcarried, carried)])
    return outputs


def _results(call: BoundOperation) -> list[View | None]:
    """The first result is stored whether or not it is read."""
    first, *others = call.results()
    return [first or call.builder.temporary(call.shapes[0]), *others]


def _launch(
    call: BoundOperation,
    operands: list[View | None],
    outputs: list[View | None],
    rw: View,
    in_place: list[tuple[View | None, View | None]],
) -> None:
    batch, time, _ = call.shapes[0]
    spec = {"shape": (batch, time, rw.shape[0]), "rw_strides": rw.strides}
    ints = spec | call.flags("reset", "reverse") | call.precision()
    flops = 2 * batch * time * rw.size
    call.launch(call.operation.op.name, operands, outputs, ints, None, flops, in_place)
