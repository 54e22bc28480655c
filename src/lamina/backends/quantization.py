"""The one rule by which weights become 8-bit integers, in files and in predictors."""

import numpy as np

LARGEST = 127


def quantized(weights: np.ndarray, axes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Integers from -127 to 127, and the float32 scales that multiply them to about `weights`.

    A channel, which is the elements along `axes`, shares a scale. The scales keep those axes, with
    size 1. Quantizing the product again gives the same integers.
    """
    largest = np.maximum(weights.max(axes, keepdims=True), -weights.min(axes, keepdims=True))
    scales = (largest / LARGEST).astype(np.float32)
    scales[scales < np.finfo(np.float32).tiny] = 1
    steps = weights / scales
    return np.rint(steps, out=steps).astype(np.int8), scales
