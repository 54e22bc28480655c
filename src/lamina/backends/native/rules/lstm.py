"""The LSTM's recurrence and its gradient."""

from lamina.backends.native.rules.base import BoundOperation, lowers
from lamina.backends.native.views import Ints, View
from lamina.engine.composites.lstm import lstm, lstm_grad


@lowers(lstm)
def forward(call: BoundOperation, z: View, rw: View, *others: View | None) -> list[View | None]:
    outputs = _results(call)
    first, *rest = call.contiguous(z, *others)
    _launch(call, [first, rw, *rest], outputs, rw, z.shape, (outputs[3], first))
    return outputs


@lowers(lstm_grad)
def backward(call: BoundOperation, *inputs: View) -> list[View | None]:
    rw, gates = inputs[3], inputs[5]
    gradients, rest = call.contiguous(*inputs[:3]), call.contiguous(*inputs[4:])
    outputs = _results(call)
    _launch(call, [*gradients, rw, *rest], outputs, rw, gates.shape, (outputs[0], rest[1]))
    return outputs


def _results(call: BoundOperation) -> list[View | None]:
    """The first result is stored whether or not it is read."""
    first, *others = call.results()
    return [first or call.builder.temporary(call.shapes[0]), *others]


def _launch(
    call: BoundOperation,
    inputs: list[View | None],
    outputs: list[View | None],
    rw: View,
    gates_shape: Ints,
    in_place: tuple[View | None, View | None],
) -> None:
    batch, time, _ = gates_shape
    spec = {"shape": (batch, time, rw.shape[0]), "rw_strides": rw.strides}
    ints, flops = spec | call.flags("reset") | call.precision(), 2 * batch * time * rw.size
    call.launch(call.operation.op.name, inputs + outputs, outputs, ints, None, flops, [in_place])
