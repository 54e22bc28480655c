"""Readers that turn users' files into datasets, and what is saved with a model to read more."""

from lamina.data.arrays import from_arrays
from lamina.data.augmentation import augment
from lamina.data.dataset import Dataset
from lamina.data.examples import Examples
from lamina.data.ragged import pad_series
from lamina.data.readers.binary import read_idx
from lamina.data.readers.images import images
from lamina.data.readers.masks import masks
from lamina.data.readers.series import series
from lamina.data.readers.sources import read
from lamina.data.readers.text import text
from lamina.data.schema import Schema
from lamina.data.tables.loading import table
from lamina.data.tables.sheet import Sheet
from lamina.data.texts.pairs import pairs
from lamina.data.texts.schema import TextSchema
from lamina.data.timeseries.windows import windows

__all__ = [
    "Dataset",
    "Examples",
    "Schema",
    "Sheet",
    "TextSchema",
    "augment",
    "from_arrays",
    "images",
    "masks",
    "pad_series",
    "pairs",
    "read",
    "read_idx",
    "series",
    "table",
    "text",
    "windows",
]
