"""Readers that turn users' files into datasets, and what is saved with a model to read more."""

from lamina.data.arrays import as_dataset
from lamina.data.dataset import Dataset
from lamina.data.examples import Examples
from lamina.data.ragged import pad_series
from lamina.data.schema import Schema

__all__ = ["Dataset", "Examples", "Schema", "as_dataset", "pad_series"]
