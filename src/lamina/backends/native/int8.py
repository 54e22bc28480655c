"""A snapshot's weights as 8-bit integers, in the layout of native/kernels/int8/int8.h."""

from typing import NamedTuple

import numpy as np

from lamina.backends.base import zeros
from lamina.backends.quantization import Quantized, quantize

PANEL, CHUNK = 16, 64

_ZERO = 128


class Int8Panels(NamedTuple):
    """A `Quantized` matrix of that shape, padded to whole panels and chunks."""

    words: np.ndarray
    scales: np.ndarray
    gains: np.ndarray
    shape: tuple[int, int]

    def restored(self) -> np.ndarray:
        """In float32."""
        channels, inputs = self.shape
        stored = self.words.view(np.uint8).reshape(-1, len(self.gains) // CHUNK, 16, PANEL, 4)
        values = (stored.transpose(0, 3, 1, 4, 2) ^ _ZERO).view(np.int8)
        values = values.reshape(len(self.scales), -1)[:channels, :inputs]
        return Quantized(values, self.scales[:channels], self.gains[:inputs]).restored()


def panels_of(matrix: np.ndarray) -> Int8Panels | None:
    """Of a matrix of (channels, inputs), unless that would lose too much."""
    if (rounded := quantize(matrix)) is None:
        return None
    channels, inputs = matrix.shape
    padding = (0, -channels % PANEL), (0, -inputs % CHUNK)
    stored = np.pad(rounded.values, padding).view(np.uint8)
    stored ^= _ZERO
    words, chunks = zeros(stored.size // 4, np.uint32), stored.shape[1] // CHUNK
    source = stored.reshape(-1, PANEL, chunks, 4, 16)
    target = words.view(np.uint8).reshape(-1, chunks, 16, PANEL, 4)
    for byte in range(4):
        target[..., byte] = source[:, :, :, byte].transpose(0, 2, 3, 1)
    scales, gains = np.pad(rounded.scales, padding[0]), np.pad(rounded.gains, padding[1])
    return Int8Panels(words, scales, gains, (channels, inputs))
