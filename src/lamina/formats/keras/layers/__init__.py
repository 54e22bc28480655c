"""The table of Keras's layers and operations. Each module adds its family to it."""

from lamina.formats.keras.layers import augmenting, core, merging, operations, recurrent, spatial  # noqa: F401
from lamina.formats.keras.layers.table import LAYERS, OPERATIONS, LayerCall

__all__ = ["LAYERS", "OPERATIONS", "LayerCall"]
