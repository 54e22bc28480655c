"""Interpolation along one axis."""

import math

from lamina.backends.native.rules.base import BoundOperation, lowers
from lamina.backends.native.views import View
from lamina.engine.composites.resample import resample


@lowers(resample)
def interpolate(call: BoundOperation, x: View, places: View, weights: View) -> View:
    y, axis, (size, taps) = call.result(), call.attrs["axis"], places.shape
    if not x.size:
        return call.builder.zeros(y.shape)
    shape = [math.prod(x.shape[:axis]), x.shape[axis], size, math.prod(x.shape[axis + 1 :])]
    operands = [*call.contiguous(x, places, weights), y]
    call.launch("resample", operands, [y], {"shape": shape, "taps": [taps]})
    return y
