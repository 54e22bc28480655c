"""Kernels that work along each row: the softmax, its loss, and layer norm."""

from lamina.backends.native.rules.base import BoundOperation, as_rows, lowers
from lamina.backends.native.views import View
from lamina.engine.composites.cross_entropy import cross_entropy
from lamina.engine.composites.layer_norm import layer_norm
from lamina.engine.primitives.normalization import SOFTMAX


@lowers(SOFTMAX)
def softmax(call: BoundOperation, x: View) -> View:
    x, y = call.builder.contiguous(x), call.result()
    call.launch(
        "softmax", [x, y, call.mask], [y], as_rows(x) | call.flags("log"), in_place=[(y, x)]
    )
    return y


@lowers(cross_entropy)
def loss(call: BoundOperation, z: View, classes: View) -> list[View]:
    outputs = [call.builder.temporary(shape) for shape in call.shapes]
    operands = [*call.contiguous(z, classes), *outputs, call.mask]
    call.launch("cross_entropy", operands, outputs, as_rows(z), flops=4 * z.size)
    return outputs


@lowers(cross_entropy.backward)
def loss_gradient(
    call: BoundOperation, z: View, classes: View, _: View, *others: View
) -> list[View | None]:
    inputs, dz = call.contiguous(z, classes, *others), call.builder.temporary(z.shape)
    operands, in_place = [*inputs, dz, call.mask], [(dz, inputs[0])]
    call.launch("cross_entropy_grad", operands, [dz], as_rows(z), None, 3 * z.size, in_place)
    return [dz, None]


@lowers(layer_norm)
def norm(call: BoundOperation, x: View, gamma: View, beta: View | None) -> list[View | None]:
    inputs, (y, *saved) = call.contiguous(x, gamma, beta), call.results()
    outputs = [y or call.builder.temporary(x.shape), *saved]
    spec, reals = as_rows(x) | call.flags("centered"), {"eps": [call.attrs["eps"]]}
    operands, in_place = [*inputs, *outputs, call.mask], [(y, inputs[0])]
    call.launch("layer_norm", operands, outputs, spec, reals, 7 * x.size, in_place)
    return outputs


@lowers(layer_norm.backward)
def norm_gradient(call: BoundOperation, x: View, gamma: View, *others: View | None) -> list[View]:
    """`others` are beta and y, which it does not need, then the mean, scale, dy and an addend."""
    inputs = call.contiguous(x, gamma, *others[2:])
    outputs = [call.builder.temporary(like.shape) for like in (x, gamma, gamma)]
    spec, in_place = as_rows(x) | call.flags("centered"), [(outputs[0], g) for g in inputs[4:]]
    operands = [*inputs, *outputs, call.mask]
    call.launch("layer_norm_grad", operands, outputs, spec, None, 12 * x.size, in_place)
    return outputs
